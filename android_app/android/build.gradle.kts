plugins { kotlin("jvm") }

kotlin.explicitApi()

dependencies {
    compileOnly(libs.android.framework)
    compileOnly(project(":core"))
    "aar"(project(":core")) { exclude("com.microsoft.onnxruntime", "onnxruntime") }
    "aar"(libs.onnxruntime.android)
}
