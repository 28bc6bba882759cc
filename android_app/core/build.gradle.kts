plugins {
    kotlin("jvm")
    kotlin("plugin.serialization")
    `maven-publish`
}

kotlin {
    explicitApi()
    compilerOptions.optIn.add("kotlinx.serialization.ExperimentalSerializationApi")
}

dependencies {
    api(libs.coroutines)
    implementation(libs.json)
    implementation(libs.onnxruntime)
}

java.withSourcesJar()

val writeVersion = tasks.register("writeVersion") {
    val folder = layout.buildDirectory.dir("version")
    val source = "package dev.edgekit\n\ninternal const val VERSION: String = \"$version\"\n"
    inputs.property("source", source)
    outputs.dir(folder)
    doLast { folder.get().file("Version.kt").asFile.writeText(source) }
}
kotlin.sourceSets.main { kotlin.srcDir(writeVersion) }

publishing.publications.create<MavenPublication>("library") {
    artifactId = "edgekit"
    from(components["java"])
}

// For running the library with plain `java`.
tasks.register<Sync>("jars") {
    from(tasks.jar, configurations.runtimeClasspath)
    into(layout.buildDirectory.dir("jars"))
}
