#include "os/process.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *const *os_environment(void) {
    return environ;
}

bool os_set_variable(const char *name, const char *value) {
    return setenv(name, value, 1) == 0;
}

void os_own_folder(char folder[OS_PATH_SIZE]) {
    static const char anchor;
    Dl_info unused;
    struct link_map *file;
    memset(folder, 0, OS_PATH_SIZE);
    /* The loader's own record stays right after a change of the working folder. */
    if (dladdr1(&anchor, &unused, (void **)&file, RTLD_DL_LINKMAP) && file->l_name[0])
        dlinfo(file, RTLD_DI_ORIGIN, folder);
    else if (readlink("/proc/self/exe", folder, OS_PATH_SIZE - 1) > 0)
        *strrchr(folder, '/') = '\0';
}

bool os_load_symbol(const char *path, bool is_global, const char *name, void **symbol,
                    const char **fault) {
    void *library = dlopen(path, RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL));
    *symbol = library ? dlsym(library, name) : NULL;
    *fault = *symbol ? NULL : dlerror();
    return library != NULL;
}

void os_random(void *bytes, size_t size) {
    arc4random_buf(bytes, size);
}
