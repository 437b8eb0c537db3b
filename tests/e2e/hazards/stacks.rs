//! Coroutines, signal stacks, and stacks that are very small or very deep.

scenarios!(crate::harness::compile("gcc -O2 stacks.c $ARCH/switch_stacks.s") =>
    ucontext_coroutines,
    ucontext_coroutines_move_between_threads,
    hand_written_coroutines,
    hand_written_coroutines_move_between_threads,
    alternate_signal_stacks_below_and_above,
    small_thread_stacks,
    very_deep_recursion,
);
