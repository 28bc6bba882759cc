rootProject.name = "edgekit"

dependencyResolutionManagement {
    repositories {
        mavenCentral()
        google { content { includeGroupByRegex("(androidx|com\\.android|com\\.google\\.testing).*") } }
    }
}

include("core", "engine", "android", "qnn", "screens")

// Only packaging the app needs the Android SDK. Android Studio writes local.properties.
if (System.getenv("ANDROID_HOME") != null || file("local.properties").exists()) include("app")
