<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="dev.edgekit.engine">

    <uses-sdk android:minSdkVersion="28" android:targetSdkVersion="36" />
</manifest>
