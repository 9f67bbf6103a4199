#include "base/file.h"
#include "scratch.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

static quern_error error;

static size_t count_files(void) {
    glob_t found = {0};
    size_t count = glob("*", 0, NULL, &found) ? 0 : found.gl_pathc;
    globfree(&found);
    return count;
}

static void assert_holds(const char *path, const char *text) {
    struct buffer contents = {0};
    assert_true(file_read_all(path, 100, &contents, &error));
    assert_string_equal(contents.data, text);
    buffer_free(&contents);
}

static struct output_file *begin_output(const char *path) {
    struct output_file *file = output_open(path, &error);
    assert_true(file && output_write(file, "new", 3, &error));
    assert_holds(output_preview(file, &error), "new");
    return file;
}

static void commit(struct output_file *file) {
    assert_true(output_commit(file, &error));
    output_close(file);
}

static void reads_are_exact(UNUSED_STATE) {
    write_text("in", "abcdef");
    struct input_file file;
    char data[4] = "";
    assert_true(input_open(&file, "in", &error) && input_read(&file, 3, data, 3, &error));
    assert_string_equal(data, "def");
    assert_false(input_read(&file, UINT64_MAX, data, 1, &error));
    assert_false(input_read(&file, 4, data, 3, &error));
    assert_mentions(error.message, "in is cut short");
    input_close(&file);
}

static void reading_stops_at_the_limit(UNUSED_STATE) {
    struct buffer contents = {0};
    write_text("in", "abcdef");
    assert_true(file_read_all("in", 6, &contents, &error));
    assert_false(file_read_all("in", 5, &contents, &error));
    assert_false(file_read_all("/dev/zero", 100000, &contents, &error));
    assert_mentions(error.message, "limit of 100000 bytes");
    buffer_free(&contents);
}

static void only_files_are_opened(UNUSED_STATE) {
    assert_false(mkdir("folder", 0700) || mkfifo("pipe", 0600) || symlink("gone", "dangling"));
    const char *const cases[][2] = {
        {"folder", "is a folder"}, {"pipe", "pipe or socket"}, {"no/file", "no/file: No such"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct input_file file;
        assert_false(input_open(&file, cases[i][0], &error));
        assert_mentions(error.message, cases[i][1]);
        assert_null(output_open(cases[i][0], &error));
        assert_mentions(error.message, cases[i][1]);
    }
    assert_null(output_open("dangling", &error));
    assert_mentions(error.message, "is a link");
}

static void an_output_appears_only_when_committed(UNUSED_STATE) {
    output_close(begin_output("out"));
    assert_int_equal(count_files(), 0);
    struct output_file *file = begin_output("out");
    assert_false(path_exists("out"));
    commit(file);
    assert_holds("out", "new");
    assert_int_equal(count_files(), 1);
}

static void replacing_keeps_the_mode_and_the_link(UNUSED_STATE) {
    write_text("out", "old");
    assert_false(chmod("out", 0640) || symlink("out", "link"));
    struct output_file *file = begin_output("link");
    assert_holds("out", "old");
    commit(file);
    assert_holds("out", "new");
    assert_true(paths_are_same_file("link", "out"));
    struct stat status;
    assert_false(stat("out", &status));
    assert_int_equal(status.st_mode & 0777, 0640);
    assert_int_equal(count_files(), 2);
}

static void a_killed_writer_leaves_nothing(UNUSED_STATE) {
    int probe = open(".", O_TMPFILE | O_RDWR, 0600);
    if (probe < 0) {
        print_message("this file system has no unnamed files\n");
        skip();
    }
    close(probe);
    pid_t child = fork();
    if (child == 0) {
        begin_output("out");
        raise(SIGKILL);
    }
    int status;
    assert_true(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
    assert_int_equal(count_files(), 0);
}

static void a_failed_write_cannot_be_committed(UNUSED_STATE) {
    static const char block[1 << 16];
    write_text("out", "old");
    struct output_file *file = begin_output("out");
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    bool written = output_write(file, block, sizeof block, &error);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_false(written);
    assert_mentions(error.message, "out: File too large");
    assert_false(output_commit(file, &error));
    output_close(file);
    assert_holds("out", "old");
    assert_int_equal(count_files(), 1);
}

static void a_folder_is_listed_in_order(UNUSED_STATE) {
    const char *const names[] = {".hidden", "part-9", "part-10"};
    for (size_t i = COUNT_OF(names); i-- > 0;)
        write_text(names[i], "");
    struct os_listing listing;
    assert_true(os_list_folder(".", &listing));
    assert_int_equal(listing.count, COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_string_equal(listing.names[i], names[i]);
    os_listing_free(&listing);
    assert_false(os_list_folder("absent", &listing));
    os_listing_free(&listing);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCRATCH_TEST(reads_are_exact),
                                       SCRATCH_TEST(reading_stops_at_the_limit),
                                       SCRATCH_TEST(only_files_are_opened),
                                       SCRATCH_TEST(a_folder_is_listed_in_order),
                                       SCRATCH_TEST(an_output_appears_only_when_committed),
                                       SCRATCH_TEST(replacing_keeps_the_mode_and_the_link),
                                       SCRATCH_TEST(a_killed_writer_leaves_nothing),
                                       SCRATCH_TEST(a_failed_write_cannot_be_committed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
