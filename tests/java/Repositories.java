import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.agentscope.core.skill.AgentSkill;
import io.agentscope.core.skill.repository.AgentSkillRepository;
import io.agentscope.core.skill.repository.FileSystemSkillRepository;
import io.agentscope.core.skill.util.SkillUtil;
import java.io.PrintStream;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.sql.DriverManager;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Scanner;
import javax.sql.DataSource;

/**
 * Reads and writes skills with AgentScope Java. Orders and answers are lines of JSON.
 *
 * <p>What only some versions and extensions have is reached by reflection.
 */
public class Repositories {
    private static final String PACKAGE = "io.agentscope.core.skill.repository.";
    private static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        var answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        var orders = new Scanner(System.in, StandardCharsets.UTF_8);
        while (orders.hasNextLine()) {
            Map<String, Object> answer;
            try {
                answer = Map.of("skills", carryOut(JSON.readTree(orders.nextLine())));
            } catch (ClassNotFoundException error) {
                answer = Map.of("missing", error.getMessage());
            } catch (Exception error) {
                answer = Map.of("error", error + ", from " + error.getCause());
            }
            answers.println(JSON.writeValueAsString(answer));
        }
        System.exit(0);
    }

    /** Copies the folder "from" into the repository, if one is given, and reads the repository. */
    private static List<Object> carryOut(JsonNode order) throws Exception {
        var skills = new ArrayList<AgentSkill>();
        if (order.has("zip")) {
            skills.add(SkillUtil.createFromZip(Path.of(order.get("zip").asText())));
        } else {
            var repository = open(order);
            if (order.has("from")) {
                var folder = new FileSystemSkillRepository(Path.of(order.get("from").asText()));
                repository.save(folder.getAllSkills(), true);
            }
            skills.addAll(
                    order.has("name")
                            ? List.of(repository.getSkill(order.get("name").asText()))
                            : repository.getAllSkills());
        }
        return skills.stream().map(Repositories::describe).toList();
    }

    private static AgentSkillRepository open(JsonNode order) throws Exception {
        if (order.has("folder")) {
            return new FileSystemSkillRepository(Path.of(order.get("folder").asText()));
        }
        if (order.has("git")) {
            var type = Class.forName(PACKAGE + "GitSkillRepository");
            var constructor = type.getConstructor(String.class);
            return (AgentSkillRepository) constructor.newInstance(order.get("git").asText());
        }
        if (order.has("nacos")) {
            return nacos(JSON.treeToValue(order.get("nacos"), Properties.class));
        }
        String url = order.get("jdbc").asText();
        boolean isMysql = url.startsWith("jdbc:mysql:");
        var name = isMysql ? "mysql.MysqlSkillRepository" : "postgresql.PostgresSkillRepository";
        var source =
                Proxy.newProxyInstance(
                        Repositories.class.getClassLoader(),
                        new Class<?>[] {DataSource.class},
                        (proxy, getConnection, none) -> DriverManager.getConnection(url));
        var type = Class.forName(PACKAGE + name);
        return (AgentSkillRepository)
                type.getConstructor(DataSource.class, boolean.class, boolean.class)
                        .newInstance(source, true, true);
    }

    private static AgentSkillRepository nacos(Properties settings) throws Exception {
        var type = Class.forName("io.agentscope.core.nacos.skill.NacosSkillRepository");
        var factory = Class.forName("com.alibaba.nacos.api.ai.AiFactory");
        var create = factory.getMethod("createAiService", Properties.class);
        return (AgentSkillRepository)
                type.getConstructor(create.getReturnType(), String.class)
                        .newInstance(create.invoke(null, settings), settings.get("namespace"));
    }

    private static Object describe(AgentSkill skill) {
        var fields = new HashMap<String, Object>();
        fields.put("name", skill.getName());
        fields.put("description", skill.getDescription());
        fields.put("body", skill.getSkillContent());
        fields.put("resources", skill.getResources());
        fields.put("source", skill.getSource());
        try {
            fields.put("metadata", AgentSkill.class.getMethod("getMetadata").invoke(skill));
        } catch (ReflectiveOperationException absent) {
            fields.put("metadata", null);
        }
        return fields;
    }
}
