<manifest xmlns:android="http://schemas.android.com/apk/res/android"
    xmlns:tools="http://schemas.android.com/tools"
    package="dev.edgekit.android">

    <uses-sdk android:minSdkVersion="28" android:targetSdkVersion="36" />

    <application>
        <!-- If an app resolves ONNX Runtime 1.29 or later, this would start its telemetry before any of our code. -->
        <provider android:name="ai.onnxruntime.TelemetryInitializer" tools:node="remove" />
    </application>
</manifest>
