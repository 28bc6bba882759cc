package dev.edgekit

import dev.edgekit.bundle.MANIFEST_NAME
import dev.edgekit.bundle.checkHashes
import dev.edgekit.bundle.copyChecked
import dev.edgekit.bundle.parseManifest
import dev.edgekit.bundle.readManifestBytes
import dev.edgekit.bundle.readingFiles
import dev.edgekit.bundle.sha256
import java.io.File
import java.io.FileOutputStream
import java.io.IOException
import java.io.InputStream
import java.io.RandomAccessFile

/** A bundle that is not a folder, such as one among an app's assets. */
public fun interface BundleSource {
    @Throws(IOException::class)
    public fun open(path: String): InputStream
}

/** Copies and hashes each bundle once. [root] is the store's alone; threads and processes may share it. */
public class BundleStore(private val root: File) {
    /** Uses a folder where it is. It is hashed again only if a file's size or time has changed. */
    public fun open(folder: File): ModelBundle = readingFiles(folder) {
        val bundle = ModelBundle.unhashed(folder)
        val stamp = stampOf(bundle)
        val kept = stampFile(folder)
        if (!kept.isFile || kept.readText() != stamp) {
            checkHashes(folder, bundle.manifest)
            kept.writeText(stamp)
        }
        bundle
    }

    /**
     * Copies a bundle unless this version of it is here, and removes earlier versions of [name].
     * A copy that fails, or whose process is killed, leaves the earlier one whole.
     */
    public fun install(name: String, source: BundleSource): ModelBundle = readingFiles(name) {
        val manifest = readManifestBytes(source.open(MANIFEST_NAME))
        val home = File(root, "copies/${sha256(name.toByteArray()).take(NAME_DIGITS)}").apply { mkdirs() }
        val folder = File(home, sha256(manifest).take(NAME_DIGITS))
        exclusively {
            val bundle = intact(folder) ?: copy(name, source, manifest, folder)
            home.listFiles().orEmpty().filter { it != folder }.forEach {
                stampFile(it).delete()
                it.deleteRecursively()
            }
            bundle
        }
    }

    private fun intact(folder: File): ModelBundle? = try {
        open(folder)
    } catch (_: BundleException) {
        null
    }

    private fun copy(name: String, source: BundleSource, manifestBytes: ByteArray, folder: File): ModelBundle {
        val files = parseManifest(manifestBytes, name).files
        val partial = folder.resolveSibling("partial")
        listOf(partial, folder).forEach(File::deleteRecursively)
        val needed = files.values.sumOf { it.sizeBytes }
        if (root.usableSpace < needed) {
            throw EdgekitException("$name needs ${needed / MB} MB, and ${root.usableSpace / MB} MB are free.")
        }
        try {
            for ((path, entry) in files) {
                durably(File(partial, path)) { copyChecked("$name/$path", entry, source.open(path), it) }
            }
            durably(File(partial, MANIFEST_NAME)) { it.write(manifestBytes) }
            if (!partial.renameTo(folder)) throw IOException("$partial cannot be renamed")
        } finally {
            partial.deleteRecursively()
        }
        return ModelBundle.unhashed(folder).also { stampFile(folder).writeText(stampOf(it)) }
    }

    private fun durably(file: File, write: (FileOutputStream) -> Unit) {
        file.parentFile?.mkdirs()
        FileOutputStream(file).use {
            write(it)
            it.fd.sync()
        }
    }

    private fun stampFile(folder: File) =
        File(File(root, "checked").apply { mkdirs() }, sha256(folder.canonicalPath.toByteArray()))

    private fun stampOf(bundle: ModelBundle) = bundle.manifest.files.entries.joinToString("\n") { (path, entry) ->
        "$path $entry ${File(bundle.folder, path).lastModified()}"
    }

    /** A file lock keeps out other processes, and fails for a second thread of this one. */
    private fun <T> exclusively(work: () -> T): T = synchronized(BundleStore::class.java) {
        RandomAccessFile(File(root, "lock"), "rw").use { it.channel.lock().use { work() } }
    }
}

private const val NAME_DIGITS = 16
private const val MB = 1_000_000
