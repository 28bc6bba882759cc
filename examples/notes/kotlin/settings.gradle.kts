rootProject.name = "notes"

pluginManagement.repositories.mavenCentral()
