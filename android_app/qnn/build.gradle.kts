plugins { kotlin("jvm") }

kotlin.explicitApi()

dependencies {
    compileOnly(libs.android.framework)
    compileOnly(project(":core"))
    "aar"(project(":android", "aar"))
    "aar"(libs.qnn.plugin) { exclude("com.microsoft.onnxruntime", "onnxruntime-android") }
    "aar"(libs.qnn.runtime)
}
