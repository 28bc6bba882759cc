import dev.edgekit.*;
import java.io.File;
import java.nio.file.*;
import java.util.*;
import java.util.stream.IntStream;

/** The Kotlin side of benchmarks/devices/kotlin.py. */
public class OnJvm {
    public static void main(String[] arguments) throws Exception {
        File file = new File(arguments[1]);
        switch (arguments[0]) {
            case "timed" -> timed(file, new Scanner(System.in));
            case "replies" -> replies(file, new Scanner(System.in, "UTF-8"));
            default -> memory(file);
        }
    }

    static GenerateOptions tokens(int count) {
        GenerateOptions options = new GenerateOptions();
        options.setMaxTokens(count);
        options.setIgnoreEos(true);
        return options;
    }

    static void timed(File bundle, Scanner counts) {
        int[] prompt = IntStream.range(100, 612).toArray();
        try (TextModel model = Edgekit.load(bundle, new LoadOptions(2, null, Provider.Cpu.INSTANCE, false))) {
            while (counts.hasNextLine()) {
                int count = Integer.parseInt(counts.nextLine());
                if (count == 1) model.reset();
                long start = System.nanoTime();
                model.generate(prompt, tokens(count));
                System.out.println((System.nanoTime() - start) / 1e9);
            }
        }
    }

    static void replies(File bundle, Scanner questions) {
        try (TextModel model = Edgekit.load(bundle)) {
            while (questions.hasNextLine()) {
                model.reset();
                System.out.println(model.generate(questions.nextLine(), tokens(64)).getTokenIds());
            }
        }
    }

    static void memory(File bundle) throws Exception {
        try (TextModel model = Edgekit.load(bundle)) {
            for (int round = 0; round < 200; round++) {
                model.generate(round + " cats. ".repeat(round % 20), tokens(8));
                printResident("generations");
            }
        }
        for (int round = 0; round < 50; round++) {
            try (TextModel model = Edgekit.load(bundle)) {
                model.generate("Hello", tokens(2));
            }
            printResident("loads");
        }
    }

    static void printResident(String phase) throws Exception {
        String status = Files.readString(Path.of("/proc/self/status"));
        System.out.println(phase + " " + status.split("VmRSS:\\s*")[1].split(" ")[0]);
    }
}
