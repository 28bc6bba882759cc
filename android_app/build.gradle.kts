import org.jetbrains.kotlin.gradle.dsl.JvmTarget
import org.jetbrains.kotlin.gradle.dsl.KotlinJvmProjectExtension
import org.jetbrains.kotlin.gradle.dsl.abi.AbiValidationExtension
import org.jetbrains.kotlin.gradle.dsl.abi.ExperimentalAbiValidation

buildscript {
    repositories {
        mavenCentral()
        google { content { includeGroupByRegex("(androidx|com\\.android|com\\.google\\.testing).*") } }
    }
    dependencies {
        classpath(libs.kotlin.plugin)
        classpath(libs.serialization.plugin)
        if (findProject(":app") != null) classpath(libs.android.plugin)
    }
}

plugins { `jvm-ecosystem` }

// One version for Python and Kotlin.
val release = Regex("__version__ = \"(.+)\"").find(file("../edgekit/version.py").readText())!!.groupValues[1]
val vectors = file(providers.gradleProperty("vectors").getOrElse("build/vectors"))
val junit = libs.junit

subprojects {
    version = release
    val isLibrary = name != "screens"
    plugins.withId("org.jetbrains.kotlin.jvm") {
        configure<JavaPluginExtension> { targetCompatibility = JavaVersion.VERSION_1_8 }
        configure<KotlinJvmProjectExtension> {
            compilerOptions {
                jvmTarget = JvmTarget.JVM_1_8
                freeCompilerArgs.add("-Xjdk-release=1.8") // Android lacks much of what came later.
                allWarningsAsErrors = true
            }
            // A library's public surface is a promise. `check` compares it with its api folder.
            @OptIn(ExperimentalAbiValidation::class)
            extensions.configure<AbiValidationExtension> { enabled = isLibrary }
        }
        dependencies.add("testImplementation", junit)
        dependencies.add("testImplementation", "org.jetbrains.kotlin:kotlin-test-junit")
        tasks.withType<Test> {
            systemProperty("vectors", vectors)
            outputs.upToDateWhen { false }
            maxHeapSize = "1g"
            testLogging.exceptionFormat = org.gradle.api.tasks.testing.logging.TestExceptionFormat.FULL
        }
    }
}

// These two have no resources, so their AARs need no SDK: each is its jar and its manifest.
configure(listOf(project(":android"), project(":qnn"))) {
    apply(plugin = "org.jetbrains.kotlin.jvm")
    apply(plugin = "maven-publish")
    val archive = tasks.register<Zip>("aar") {
        archiveExtension = "aar"
        from(tasks.named("jar")) { rename { "classes.jar" } }
        from("src/main/AndroidManifest.xml")
    }
    val aar = configurations.create("aar") {
        isCanBeResolved = false
        outgoing.artifact(archive)
    }
    configure<PublishingExtension> {
        publications.create<MavenPublication>("library") {
            artifactId = "edgekit-${project.name}"
            artifact(archive)
            pom.withXml {
                val listed = asNode().appendNode("dependencies")
                for (needed in aar.dependencies.withType<ModuleDependency>()) {
                    val entry = listed.appendNode("dependency")
                    val artifact = if (needed is ProjectDependency) "edgekit-${needed.name}" else needed.name
                    entry.appendNode("groupId", needed.group)
                    entry.appendNode("artifactId", artifact.removeSuffix("-core"))
                    entry.appendNode("version", needed.version)
                    for (rule in needed.excludeRules) {
                        entry.appendNode("exclusions").appendNode("exclusion").apply {
                            appendNode("groupId", rule.group)
                            appendNode("artifactId", rule.module)
                        }
                    }
                }
            }
        }
    }
}

val linter = configurations.create("ktlint") {
    attributes.attribute(Bundling.BUNDLING_ATTRIBUTE, objects.named(Bundling.SHADOWED))
}
dependencies { linter(libs.ktlint) }

for ((name, flags) in mapOf("ktlint" to emptyList(), "ktlintFormat" to listOf("--format"))) {
    tasks.register<JavaExec>(name) {
        classpath = linter
        mainClass = "com.pinterest.ktlint.Main"
        args(flags + listOf("--relative", "**/*.kt", "**/*.kts", "!**/build/**"))
    }
}
