import dev.edgekit.*;
import dev.edgekit.runner.*;
import java.io.*;
import java.util.Map;
import javax.imageio.ImageIO;

/** The real runner in the place of the app, on a phone that is hot and draws 2 W. */
public class JvmPhone implements RunnerHost {
    public static void main(String[] arguments) {
        new Runner(new JvmPhone(), System.out::println).run(new File(arguments[0].replace("%20", " ")));
    }

    public String getCpu() { return "SM0000"; }

    public Map<String, String> getVersions() { return Map.of("android", "15"); }

    public Provider provider(ModelBundle bundle) { return Provider.Cpu.INSTANCE; }

    public Map<String, Double> readings() {
        return Map.of(
            "battery_status", 3.0, "battery_plugged", 0.0, "battery_level", 80.0, "battery_voltage", 4000.0,
            "battery_current", -500_000.0 + System.nanoTime() % 997, "battery_temperature", 412.0,
            "thermal_status", 2.0);
    }

    public Picture readPicture(File file) {
        try {
            var image = ImageIO.read(file);
            int width = image.getWidth(), height = image.getHeight();
            return new Picture(width, height, image.getRGB(0, 0, width, height, null, 0, width));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
