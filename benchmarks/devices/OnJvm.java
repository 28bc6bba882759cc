import dev.edgekit.*;
import java.io.File;
import java.nio.file.*;
import java.util.*;

/** The Kotlin side of benchmarks/devices/kotlin.py and benchmarks/language/interfaces.py. */
public class OnJvm {
    public static void main(String[] arguments) throws Exception {
        File file = new File(arguments[1]);
        switch (arguments[0]) {
            case "work" -> work(file, new File(arguments[2]), new Scanner(System.in, "UTF-8"));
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

    /** Does what each line asks, and then prints an empty one. */
    static void work(File language, File embedding, Scanner lines) {
        LoadOptions options = new LoadOptions(2);
        try (TextModel model = Edgekit.load(language, options);
                Embedder embedder = Edgekit.loadEmbedder(embedding, options)) {
            while (lines.hasNextLine()) {
                List<String> fields = List.of(lines.nextLine().split("\t"));
                switch (fields.get(0)) {
                    case "load" -> Edgekit.load(new File(fields.get(1)), options).close();
                    case "chat" -> model.chat(fields.get(1));
                    default -> embedder.embed(fields.subList(1, fields.size()));
                }
                System.out.println();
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
