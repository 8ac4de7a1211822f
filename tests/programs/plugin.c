// What the `library` scene loads with dlopen.
__thread int plugin_calls = 40;

int plugin_triple(int value) {
    plugin_calls += 1;
    return value * 3;
}
