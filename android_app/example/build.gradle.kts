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

dependencies { implementation("dev.edgekit:edgekit:0.1.0") }

application.mainClass = providers.gradleProperty("main").orElse("MainKt")
