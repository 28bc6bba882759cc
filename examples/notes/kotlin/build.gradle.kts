plugins {
    kotlin("jvm") version "2.3.21"
    application
}

repositories {
    exclusiveContent {
        forRepository(::mavenLocal)
        filter { includeGroup("dev.edgekit") }
    }
    mavenCentral()
}

// Both bundles run on the CPU engine, so ONNX Runtime is left out.
dependencies { implementation("dev.edgekit:edgekit:0.1.0") { exclude("com.microsoft.onnxruntime") } }

kotlin.sourceSets.main { kotlin.setSrcDirs(listOf("src")) }
application.mainClass = "NotesKt"
