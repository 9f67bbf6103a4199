#include "tools/calibration/text/prompts.h"

#include "base/memory.h"

/* These texts become JSON strings as they are: they have no double quotes, and spell \n out. */
#define MESSAGE(role, text) "{\"role\":\"" role "\",\"content\":\"" text "\"}"
#define USER(text) MESSAGE("user", text)
#define TOOL(name, purpose, parameter)                                                             \
    "{\"type\":\"function\",\"function\":{\"name\":\"" name "\",\"description\":\"" purpose        \
    "\",\"parameters\":{\"type\":\"object\",\"properties\":{\"" parameter                          \
    "\":{\"type\":\"string\"}},\"required\":[\"" parameter "\"]}}}"
/* Mistral's templates want an id of nine characters. */
#define CALL(name, parameter, value, result)                                                       \
    "{\"role\":\"assistant\",\"content\":\"\",\"tool_calls\":[{\"id\":\"call00001\",\"type\":"     \
    "\"function\",\"function\":{\"name\":\"" name "\",\"arguments\":{\"" parameter "\":\"" value   \
    "\"}}}]},{\"role\":\"tool\",\"tool_call_id\":\"call00001\",\"content\":\"" result "\"}"

#define DOCUMENT(text) .opening = (text)
#define CHAT(history) .messages = "[" history "]"
#define ASK(text) CHAT(USER(text))
#define TOOLS(list) .tools = "[" list "]"

const struct calibration_prompt calibration_prompts[] = {
    {DOCUMENT("The Hanseatic League was")},
    {ASK("Explain how vaccines train the immune system.")},
    {ASK("Write a Python function that merges overlapping intervals, with tests.")},
    {DOCUMENT("#include <stdio.h>\n#include <stdlib.h>\n\n/* A hash table")},
    {ASK("Raconte l'histoire de la tour Eiffel.")},
    {ASK("A train covers 210 km in 2.5 hours. How long does it need for 378 km? Show each step.")},
    {DOCUMENT("Chapter 3\n\nIt was nearly dark when Mrs. Okafor")},
    {ASK("Will I need an umbrella in Bergen today?"),
     TOOLS(TOOL("get_weather", "Get the forecast for a city", "city"))},
    {ASK("Write a short story about a lighthouse keeper who gets a letter forty years late.")},
    {DOCUMENT("LONDON, March 12 - Shares in European banks")},
    {ASK("请介绍一下中国的四大发明。")},
    {ASK("Make up a JSON record of an online order, with a customer, three items and totals.")},

    {DOCUMENT("Abstract\n\nWe report measurements of")},
    {ASK("Who was Ibn Battuta, and where did he travel?")},
    {ASK("How do I debounce a search box in JavaScript?")},
    {DOCUMENT("Die Geschichte der Stadt Leipzig beginnt")},
    {ASK("My landlord has kept my deposit for three months. Draft a firm but polite email.")},
    {ASK("Prove that the square root of 2 is irrational.")},
    {DOCUMENT("The band's second album, released in October 1994,")},
    {ASK("Explica las causas y las consecuencias de la Revolución mexicana.")},
    {CHAT(MESSAGE("system", "You are a ship's cook who loves to talk.") "," USER(
        "What can I make from lentils, two onions and a lemon?"))},
    {DOCUMENT("Terms of Service\n\n1. Definitions. In this Agreement,")},
    {ASK("Compare the planets in a Markdown table: mass, radius, length of year and moons.")},
    {ASK("Why do central banks raise interest rates, and who gains or loses?")},

    {DOCUMENT("import argparse\nimport json\nfrom pathlib import Path\n\n\nclass")},
    {ASK("Расскажи, как устроена Солнечная система.")},
    {CHAT(USER("Why is the disk full?") "," CALL("run_shell", "command", "du -sh /var/*",
                                                 "1.2G /var/cache\\n87G /var/log\\n640M /var/lib")),
     TOOLS(TOOL("run_shell", "Run a shell command and return its output", "command"))},
    {DOCUMENT("The 2011 season was the club's 47th in the top division. It began")},
    {ASK("Write a poem about a city waking up in winter.")},
    {ASK("Write an SQL query for each region's five best customers last year, and explain it.")},
    {DOCUMENT("Theorem 2.4. Let $G$ be a finite group and")},
    {ASK("日本の四季と、それぞれの行事について説明してください。")},
    {ASK("What are the symptoms of type 2 diabetes, and how is it treated?")},
    {DOCUMENT("Ok so this is going to sound dumb, but last weekend my brother and I")},
    {ASK("Summarize the plot of Macbeth and discuss its main themes.")},
    {ASK("Explain ownership and borrowing in Rust, with examples.")},

    {DOCUMENT("Eleanor Whitcombe (4 May 1871 – 19 January 1948) was")},
    {ASK("Wie funktioniert eine Wärmepumpe, und wann lohnt sie sich?")},
    {ASK("Find the maximum of f(x) = x^3 - 6x^2 + 9x + 1 on [0, 5].")},
    {DOCUMENT("NAME\n       rsync - ")},
    {ASK("Plan four days in Istanbul on a small budget.")},
    {ASK("What is 17.5% of 2,340, plus 89?"),
     TOOLS(TOOL("calculate", "Evaluate an arithmetic expression", "expression"))},
    {DOCUMENT("La economía de América Latina")},
    {ASK("Write a dialogue in which a detective questions a nervous museum guard.")},
    {ASK("Write a bash script that backs up a folder and keeps only the last seven copies.")},
    {DOCUMENT("The storm formed on September 3 from a tropical wave")},
    {ASK("اشرح أهمية نهر النيل في تاريخ مصر.")},
    {ASK("Do we have free will? Give the best arguments on each side.")},

    {DOCUMENT("<!DOCTYPE html>\n<html lang=\"en\">\n<head>")},
    {ASK("Give a timeline of the First World War, with dates, places and commanders.")},
    {CHAT(USER("Which is the longest river in Asia?") "," MESSAGE(
        "assistant", "The Yangtze, at about 6,300 km.") "," USER("Tell me what lives in it."))},
    {DOCUMENT("人工智能的发展可以分为三个阶段。")},
    {ASK("Write a Docker Compose file for a web application with PostgreSQL and Redis.")},
    {ASK("भारत के प्रमुख त्योहारों के बारे में बताइए।")},
    {DOCUMENT("Review: The film opens with")},
    {ASK("Two dice are rolled. What is the chance that the sum is 8, given that one shows a 3?")},
    {ASK("Describe what happens in a cell during photosynthesis.")},
    {DOCUMENT("The defendant appeals from a judgment of the district court, which held")},
    {ASK("Implement a thread-safe LRU cache in Java.")},
    {ASK("I feel stuck at work and I can't sleep. What should I do?")},

    {DOCUMENT("The species is found in the forests of")},
    {ASK("Escreva um conto sobre um pescador e a sua neta.")},
    {CHAT(USER("Who built the first cable across the Atlantic?") "," CALL(
         "search", "query", "first transatlantic telegraph cable",
         "Cyrus Field's company laid it in 1858, from Valentia Island to Newfoundland. It failed "
         "after three weeks.")),
     TOOLS(TOOL("search", "Search the web", "query"))},
    {DOCUMENT("date,station,temperature_c,humidity,wind_kmh\n2021-06-01,")},
    {ASK("How does TCP set up a connection and recover from lost packets?")},
    {ASK("Tell a bedtime story about a fox who is afraid of the dark.")},
    {DOCUMENT("В начале девятнадцатого века")},
    {ASK("Fix this and say what was wrong:\\n\\nchar *copy(const char *s) {\\n"
         "    char b[32];\\n    strcpy(b, s);\\n    return b;\\n}")},
    {ASK("How did jazz develop, and which musicians changed it most?")},
    {DOCUMENT("The game is a role-playing game in which the player")},
    {ASK("한국의 전통 음식 세 가지를 소개해 주세요.")},
    {ASK("Write five multiple-choice questions on chemistry, with answers.")},

    {DOCUMENT("# Installation\n\nThis library requires")},
    {ASK("Translate into French, German and Spanish: The meeting has moved to Thursday, because "
         "two of our colleagues are ill.")},
    {ASK("Explain eigenvalues, and work through a 2 by 2 example in LaTeX.")},
    {DOCUMENT("Interviewer: When did you first realize that something had gone wrong?\n\n")},
    {ASK("Write an HTTP server in Go that stores notes in memory.")},
    {ASK("Quali sono le opere più importanti del Rinascimento italiano?")},
    {DOCUMENT("At dawn on 14 June, the 2nd Battalion")},
    {ASK("Open src/config.py and tell me which port the server uses."),
     TOOLS(TOOL("read_file", "Read a file", "path") "," TOOL("list_folder", "List a folder's files",
                                                             "path"))},
    {ASK("Write an advertisement and three social media posts for a folding bicycle.")},
    {DOCUMENT("Le gouvernement a annoncé mardi")},
    {ASK("Ann is older than Bo, Cy is younger than Di, and Bo is older than Di. Order them by age, "
         "and explain.")},
    {ASK("How do the parliamentary and presidential systems of government differ?")},

    {DOCUMENT("A 58-year-old woman presented with")},
    {ASK("Write a React component in TypeScript for a table that can be sorted.")},
    {ASK("Hãy giới thiệu về thành phố Hà Nội.")},
    {DOCUMENT("The church, built of limestone between 1230 and 1275,")},
    {ASK("List the people, places and dates as XML: Marie Curie left Warsaw for Paris in 1891, and "
         "married Pierre Curie in Sceaux on 26 July 1895.")},
    {ASK("Explain the rules of cricket to someone who knows baseball.")},
    {DOCUMENT("diff --git a/src/parser.cpp b/src/parser.cpp\n")},
    {ASK("Türkiye'nin coğrafi bölgelerini anlatır mısın?")},
    {ASK("A 2 kg block slides down a 30° slope with a friction coefficient of 0.2. Find its "
         "acceleration.")},
    {DOCUMENT("My friends, we are gathered here at a time when")},
    {ASK("Write the opening of a science fiction novel, in the first person.")},
    {ASK("How are neural networks trained? Cover loss, gradients and overfitting.")},
};

const size_t calibration_prompt_count = COUNT_OF(calibration_prompts);
