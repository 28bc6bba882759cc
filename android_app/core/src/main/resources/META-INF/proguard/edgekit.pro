# ONNX Runtime's native code finds its Java classes, constructors and fields by name.
-keep class ai.onnxruntime.** { *; }
