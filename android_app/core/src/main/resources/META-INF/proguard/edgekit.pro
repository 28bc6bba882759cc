# ONNX Runtime's native code finds its Java classes, constructors and fields by name.
-keep class ai.onnxruntime.** { *; }
# The CPU engine's functions are found by their names.
-keep class dev.edgekit.engine.Native { native <methods>; }
