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

// The native library is built in a Python environment of this build's own, by the ziglang package and Cargo. It needs
// no NDK, and fetches Rust if the user has none for a platform.
val onWindows = System.getProperty("os.name").startsWith("Windows")
val venv = layout.buildDirectory.dir("compiler").get().asFile
val python = venv.resolve(if (onWindows) "Scripts/python.exe" else "bin/python")
val pyproject = file("../pyproject.toml").readText()
val buildTools = listOf("ziglang", "py-rattler", "filelock").map { Regex("$it>[^\"]+").find(pyproject)!!.value }
val makeEnvironment = tasks.register<Exec>("makeEnvironment") {
    outputs.file(venv.resolve("pyvenv.cfg"))
    commandLine(System.getenv("PYTHON") ?: if (onWindows) "python" else "python3", "-m", "venv", venv)
}
val installBuildTools = tasks.register<Exec>("installBuildTools") {
    dependsOn(makeEnvironment)
    commandLine(listOf(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check") + buildTools)
}

/** A task whose output is a folder with the native library, which is named for its platform. */
fun engineFor(platform: String) = tasks.register<Exec>("engine-$platform") {
    val folder = layout.buildDirectory.dir("engine/$platform").get().asFile
    dependsOn(installBuildTools)
    val glue = file("core/src/main/c/jni.c")
    inputs.files(glue, fileTree("../edgekit/native") { exclude("lib", "crate/target", "**/__pycache__") })
    outputs.dir(folder)
    workingDir("..")
    commandLine(python, "-m", "edgekit.native.build", platform, folder, "--text", "--source", glue)
}

val platformsByAbi = mapOf("arm64-v8a" to "android-arm64", "x86_64" to "android-x86_64")
val abis = providers.gradleProperty("abis").orNull?.split(',') ?: platformsByAbi.keys
val phoneEngines = abis.associateWith { engineFor(platformsByAbi[it] ?: error("abis takes ${platformsByAbi.keys}.")) }
val desktopEngines = providers.gradleProperty("desktops").getOrElse("host").split(',').map(::engineFor)

project(":core").tasks.withType<ProcessResources>().named { it == "processResources" }.configureEach {
    from(desktopEngines) { into("dev/edgekit/engine") }
}

subprojects {
    version = release
    val isLibrary = name in setOf("core", "engine", "qnn")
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

// These have no resources, so their AARs need no SDK: each is a jar, a manifest and any libraries.
configure(listOf(":engine", ":android", ":qnn").map(::project)) {
    apply(plugin = "org.jetbrains.kotlin.jvm")
    apply(plugin = "maven-publish")
    val archive = tasks.register<Zip>("aar") {
        archiveExtension = "aar"
        from(tasks.named("jar")) { rename { "classes.jar" } }
        from("src/main/AndroidManifest.xml")
        for ((abi, engine) in phoneEngines.takeIf { project.name == "engine" }.orEmpty()) {
            from(engine) {
                into("jni/$abi")
                rename { "libedgekit.so" }
            }
        }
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

// The code is compiled against a late Android. `check` holds it to the classes of the oldest, API level 28.
val sniffer = configurations.create("sniffer")
val oldestAndroid = configurations.create("oldestAndroid") { isTransitive = false }
dependencies {
    sniffer(libs.animal.sniffer)
    oldestAndroid(libs.android.oldest)
}

fun Task.sniff(work: GroovyBuilderScope.() -> Unit) = doLast {
    ant.withGroovyBuilder {
        "taskdef"("resource" to "org/codehaus/mojo/animal_sniffer/antlib.xml", "classpath" to sniffer.asPath)
        work()
    }
}

val oldestSignature = layout.buildDirectory.file("api-28.signature").get().asFile
val signOldestAndroid = tasks.register("signOldestAndroid") {
    inputs.files(oldestAndroid)
    outputs.file(oldestSignature)
    // That jar lacks Java's own classes, which -Xjdk-release holds to Java 8.
    val classes = oldestAndroid + files("${System.getProperty("java.home")}/jmods/java.base.jmod")
    sniff { "build-signatures"("destfile" to oldestSignature) { "path"("path" to classes.asPath) } }
}
configure(subprojects.filter { it.name !in setOf("app", "android") }) {
    plugins.withId("org.jetbrains.kotlin.jvm") {
        val checkOldestAndroid = tasks.register("checkOldestAndroid") {
            val main = project.the<SourceSetContainer>()["main"]
            val libraries = main.compileClasspath.filter { !it.name.startsWith("android-all") }
            dependsOn(signOldestAndroid, "classes")
            sniff {
                "check-signature"("signature" to oldestSignature, "classpath" to libraries.asPath) {
                    "path"("path" to main.output.classesDirs.filter(File::exists).asPath)
                    "annotation"("className" to "dev.edgekit.app.LaterApi")
                }
            }
        }
        tasks.named("check") { dependsOn(checkOldestAndroid) }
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
        val sources = listOf("**/*.kt", "**/*.kts", "../examples/**/*.kt", "../examples/**/*.kts", "!**/build/**")
        args(flags + listOf("--relative", "--editorconfig=.editorconfig") + sources)
    }
}
