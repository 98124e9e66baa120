/* The `cc` of the tests under Wine: runs the host's MinGW compiler, and returns its exit status.
 * CreateProcess can start a Linux program, but cannot wait for it. */
#include <stdlib.h>
#include <windows.h>

static char *convert_to_utf8(const wchar_t *text) {
    int byte_count = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *converted = malloc(byte_count);
    WideCharToMultiByte(CP_UTF8, 0, text, -1, converted, byte_count, NULL, NULL);
    return converted;
}

int wmain(int argument_count, wchar_t **arguments) {
    char *(*get_unix_path)(const wchar_t *) =
        (void *)GetProcAddress(GetModuleHandleA("kernel32"), "wine_get_unix_file_name");
    int (*spawn_unix_process)(char **, int should_wait) =
        (void *)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");
    char **command = calloc(argument_count + 1, sizeof *command);
    command[0] = COMPILER;
    for (int index = 1; index < argument_count; index++) {
        const wchar_t *argument = arguments[index];
        int is_path = argument[0] && argument[1] == L':';
        command[index] = is_path ? get_unix_path(argument) : convert_to_utf8(argument);
    }
    return spawn_unix_process(command, TRUE);
}
