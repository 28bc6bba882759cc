<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="dev.edgekit.qnn">

    <uses-sdk android:minSdkVersion="28" android:targetSdkVersion="36" />

    <application>
        <!-- The way to the NPU. From Android 12, an app can open it only if it names it. -->
        <uses-native-library android:name="libcdsprpc.so" android:required="false" />
    </application>
</manifest>
