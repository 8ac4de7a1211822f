// The library that host_scenes.c loads with dlopen.
__thread long plugin_local = 1000;

long plugin_add(long amount) { return plugin_local += amount; }
