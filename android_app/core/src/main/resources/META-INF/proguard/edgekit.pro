# ONNX Runtime's native code finds its Java classes, constructors and fields by name.
-keep class ai.onnxruntime.** { *; }
# An app on edgekit-engine has none of them, and never reaches the code that names them.
-dontwarn ai.onnxruntime.**
# The library's functions are found by their names.
-keep class dev.edgekit.binding.Native { native <methods>; }
