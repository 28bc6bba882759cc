# Model-written prompts for benchmarks/language/speculation.py. Nothing was tuned on them.
chat:
  - Why do leaves change colour in autumn?
  - Give me five tips for sleeping better.
  - Explain what a hash table is to a beginner.
  - Write a short email that asks my manager for a day off on Friday.
  - What should I see on a weekend in Lisbon?
  - Write a Python function that checks whether a number is prime.
  - Tell me a story about a robot that learns to paint.
  - What is the difference between a virus and a bacterium?

editing and extraction:
  - |-
    Correct the spelling mistakes in this text. Reply with the corrected text only.

    The town libary opened in 1924, in a brick house beside the market. For fifty years it had one room, two tables and a single libarian, who knew every reader by name. In 1976 a flood ruined a third of the books, and the people of the town raised the money for a new building on the hill. Today it lends about ninety thousand books a year, and it also has a workshop, a music room and a garden where childern hear stories on Saturday mornings.
  - |-
    Rename the variable total to balance in this code. Reply with the whole code.

    def statement(account, entries):
        total = account.opening_amount
        lines = [f"Statement for {account.owner}"]
        for entry in sorted(entries, key=lambda entry: entry.date):
            if entry.kind == "deposit":
                total += entry.amount
            else:
                total -= entry.amount
            lines.append(f"{entry.date} {entry.note} {entry.amount:.2f}")
        lines.append(f"Closing amount: {total:.2f}")
        return "\n".join(lines)
  - |-
    Change the port to 9090 in this JSON, and reply with the whole JSON.

    {"name": "weather-station", "server": {"host": "localhost", "port": 8080, "timeout_seconds": 30}, "sensors": [{"kind": "temperature", "unit": "celsius", "interval": 60}, {"kind": "humidity", "unit": "percent", "interval": 120}], "logging": {"level": "info", "file": "station.log", "keep_days": 14}}
  - |-
    Rewrite this message with Thursday in the place of Tuesday, and change nothing else.

    Hello everyone, the lift in the north building will be out of service on Tuesday from eight in the morning until four in the afternoon. Please use the stairs or the lift in the south building. If you expect a large delivery on Tuesday, tell the front desk by the end of this week, so that we can arrange help. We are sorry for the trouble, and thank you for your patience.
  - |-
    Copy out, word for word, every sentence of this text that has a number in it.

    The expedition left the harbour at dawn. The ship carried 42 people and enough food for 18 months in the ice. Nobody on board had sailed so far south. After 63 days they reached the edge of the shelf and built a hut from the timber that they had brought. The dogs were restless. That winter the temperature fell to 51 degrees below zero, and the sun stayed down for 4 months. They came home the next spring.
  - |-
    List the action items from these notes, exactly as they are written.

    We reviewed the launch, and everyone was pleased with it. Action: send the revised budget to the finance team before the end of the month. Support has had fewer calls than we expected. Action: update the help pages with the new screenshots and the answers about billing. The supplier was late again. Action: ask two other suppliers for a quote on the same packaging and delivery terms. The next meeting is in two weeks.
