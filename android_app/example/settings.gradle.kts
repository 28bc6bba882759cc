// A project of its own, which knows edgekit only as a published library.
rootProject.name = "example"

pluginManagement.repositories.mavenCentral()
