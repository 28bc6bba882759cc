# Model-written schemas, tools and requests for benchmarks/language/apps.py.
text: &text {type: string, maxLength: 40}
schemas:
  a person: {type: object, properties: {name: *text, age: {type: integer, minimum: 0, maximum: 120}}, required: [name, age]}
  a review's sentiment: {type: object, properties: {sentiment: {enum: [good, bad, mixed]}, why: *text}, required: [sentiment, why]}
  five fruits: {type: array, items: *text, minItems: 5, maxItems: 5}
  a meeting: {type: object, properties: {title: *text, day: {type: string, format: date}, online: {type: boolean}}, required: [title, day]}
  a contact: {type: object, properties: {name: *text, phone: {type: string, pattern: "^[0-9]{3}-[0-9]{4}$"}}, required: [name, phone]}
  a place on a map: {type: object, properties: {name: *text, lat: {type: integer, minimum: -90, maximum: 90}, lon: {type: integer, minimum: -180, maximum: 180}}, required: [name, lat, lon]}
  a recipe: {type: object, properties: {dish: *text, steps: {type: array, items: *text, maxItems: 4}}, required: [dish, steps]}
  a price: {type: object, properties: {amount: {type: number, minimum: 0, maximum: 1000, multipleOf: 0.5}, currency: {enum: [EUR, USD, JPY]}}, required: [amount, currency]}
  a task that may have no owner: {type: object, properties: {task: *text, owner: {anyOf: [*text, {type: "null"}]}}, required: [task, owner]}
  a colour and its red, green and blue: {type: array, prefixItems: [*text, &byte {type: integer, minimum: 0, maximum: 255}, *byte, *byte], items: false, minItems: 4}
  an order: {$defs: {line: {type: object, properties: {item: *text, count: *byte}, required: [item, count]}}, type: object, properties: {lines: {type: array, items: {$ref: "#/$defs/line"}, minItems: 1, maxItems: 3}}, required: [lines]}
  a family tree: {type: object, properties: {name: *text, child: {$ref: "#"}}, required: [name]}
  a shape: {oneOf: [{type: object, properties: {kind: {const: circle}, radius: *byte}, required: [kind, radius]}, {type: object, properties: {kind: {const: square}, side: *byte}, required: [kind, side]}]}
  an address: {type: object, properties: {name: *text, home: {type: object, properties: {street: *text, town: *text}, required: [street, town]}}, required: [name, home]}
  a short story: {type: object, properties: {story: {type: string, minLength: 200, maxLength: 400}}, required: [story]}
  a log entry: {type: object, properties: {at: {type: string, format: date-time}, level: {enum: [info, error]}, message: *text}, required: [at, level, message]}
  a record's id: {type: object, properties: {id: {type: string, format: uuid}}, required: [id]}
  a server: {type: object, properties: {address: {type: string, format: ipv4}, port: {type: integer, exclusiveMinimum: 1023, maximum: 65535}}, required: [address, port]}
  a small matrix: {type: array, items: {type: array, items: *byte, minItems: 3, maxItems: 3}, minItems: 3, maxItems: 3}
  a greeting in French and Japanese: {type: object, properties: {français: *text, 日本語: *text}, required: [français, 日本語]}
  three switches: {type: object, properties: {wifi: &flag {type: boolean}, sound: *flag, dark: *flag}, required: [wifi, sound, dark], additionalProperties: false}
tools:
  - {name: get_weather, description: Gives the forecast for a town., argument: town}
  - {name: set_timer, description: Starts a countdown., argument: duration}
  - {name: search_notes, description: Searches the user's notes., argument: query}
  - {name: play_music, description: "Plays a song, an album or an artist.", argument: what}
  - {name: add_to_list, description: Adds an item to the shopping list., argument: item}
# Each with the tool that it calls for, or null.
requests:
  Will it rain in Bergen tomorrow?: get_weather
  Do I need a coat in Madrid today?: get_weather
  How hot is it in Nairobi?: get_weather
  Is it windy enough to sail in Kiel?: get_weather
  Ten minutes for the pasta, please.: set_timer
  Tell me when half an hour is up.: set_timer
  Count down 45 seconds.: set_timer
  What did I write down about the boiler?: search_notes
  Find my note with the wifi password.: search_notes
  Where did I put the ideas for the garden?: search_notes
  Did I jot anything down about the weather station?: search_notes
  Put on some Nina Simone.: play_music
  I'd like to hear Singin' in the Rain.: play_music
  Something calm by Satie, please.: play_music
  We're out of olive oil.: add_to_list
  Remind me to buy batteries at the shop.: add_to_list
  Put a kitchen timer on the shopping list.: add_to_list
  What is 12 times 12?: null
  Say hello in Italian.: null
  Thanks, that's all.: null
