package dev.edgekit.app

/** It calls what Android 9 lacks, and asks for the phone's version first. The build's check of API level 28 skips it. */
@Retention(AnnotationRetention.BINARY)
@Target(AnnotationTarget.CLASS)
internal annotation class LaterApi
