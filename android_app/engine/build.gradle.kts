// Android's helpers and the native library, without ONNX Runtime.
plugins { kotlin("jvm") }

kotlin.explicitApi()

dependencies {
    compileOnly(libs.android.framework)
    compileOnly(project(":core"))
    "aar"(project(":core")) { exclude("com.microsoft.onnxruntime", "onnxruntime") }
}
