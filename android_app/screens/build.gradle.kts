import java.util.zip.ZipFile

// The app's code. It is apart from :app so that it builds and is tested without the SDK.
plugins { kotlin("jvm") }

dependencies {
    compileOnly(libs.android.framework)
    testImplementation(libs.android.framework)
    for (library in listOf(":core", ":engine", ":qnn")) {
        compileOnly(project(library))
        testImplementation(project(library))
    }
    testImplementation(libs.robolectric)
}

// Robolectric's own dependencies are AARs, which only the Android plugin unpacks.
abstract class ClassesOfAar : TransformAction<TransformParameters.None> {
    @get:InputArtifact
    abstract val aar: Provider<FileSystemLocation>

    override fun transform(outputs: TransformOutputs) = ZipFile(aar.get().asFile).use {
        val jar = outputs.file("${aar.get().asFile.nameWithoutExtension}.jar")
        jar.writeBytes(it.getInputStream(it.getEntry("classes.jar")).readBytes())
    }
}
val unpacked = Attribute.of("unpacked", Boolean::class.javaObjectType)
dependencies {
    artifactTypes.create("aar").attributes.attribute(unpacked, false)
    registerTransform(ClassesOfAar::class) {
        from.attribute(unpacked, false)
        to.attribute(unpacked, true)
    }
}
for (classpath in listOf(configurations.testCompileClasspath, configurations.testRuntimeClasspath)) {
    classpath.configure {
        attributes.attribute(unpacked, true)
        attributes.attribute(TargetJvmVersion.TARGET_JVM_VERSION_ATTRIBUTE, 17)
    }
}

tasks.test {
    maxHeapSize = "2g"
    jvmArgs("--add-opens=java.base/java.io=ALL-UNNAMED") // For Robolectric's file descriptors.
}
