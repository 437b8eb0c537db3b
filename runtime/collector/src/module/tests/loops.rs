//! Loops in what real compilers make, and their lines.

use super::{Built, load};

const SOURCE: &str = r#"#include <stdio.h>
#include <stdlib.h>
static inline int twice(int n) { return 2 * n + rand(); }
int nested(int n) {
    int sum = 0;
    for (int i = 0; i < n; i++) {
        puts("row");
        for (int j = 0; j < n; j++)
            sum += twice(j);
    }
    return sum;
}
int straight(int n) {
    if (__builtin_expect(n == 3, 0)) puts("rare");
    puts("a");
    if (__builtin_expect(n == 4, 0)) exit(rand());
    if (__builtin_expect(n == 5, 0)) abort();
    if (__builtin_expect(rand() == 6, 0)) puts("rarer");
    return puts("b") + 1;
}
int machine(const char *code) {
    for (;;) {
        switch (*code++) {
        case 0: puts("a"); break;
        case 1: putchar(1); break;
        case 2: rand(); break;
        case 3: srand(2); break;
        case 4: fflush(0); break;
        case 5: return 0;
        }
    }
}
void stop(int n) { exit(n); }
int main(void) { abort(); }
"#;

#[test]
fn loops_are_found_with_their_lines_and_jumps_back_are_not() {
    for compiler in ["gcc -O0", "gcc -O2", "gcc -Os", "clang -O0", "clang -O2"] {
        let built = Built::new(&[("a.c", SOURCE)], &format!("{compiler} -g a.c -o out"));
        let module = load(&built.path());
        let loops = |function| {
            let nest = module.loops_in(module.piece_at(built.address(function)).unwrap().1);
            let lines = nest.loops.iter().map(|it| {
                let (first, last) = module.source_of_loop(&it.instructions).unwrap();
                (first.line, last, it.outer)
            });
            lines.collect::<Vec<_>>()
        };
        // Unoptimised, Clang has a jump on the line of a closing brace.
        let nested = loops("nested");
        assert!(
            matches!(nested[..], [(6, 9..=10, None), (8, 9, Some(0))]),
            "{compiler}: {nested:?}"
        );
        assert_eq!(loops("straight"), [], "{compiler}");
        let machine = loops("machine");
        assert!(matches!(machine[..], [(22..=23, 28..=31, None), ..]), "{compiler}: {machine:?}");
    }
}
