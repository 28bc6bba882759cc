package dev.edgekit.app

/** Marks a class that checks the phone's version before it calls what Android 9 lacks. The API check skips it. */
@Retention(AnnotationRetention.BINARY)
@Target(AnnotationTarget.CLASS)
internal annotation class LaterApi
