//! The Rust crate of the user API, doing what `native.f90` does.

#[path = "../../../assets/rust/src/lib.rs"]
#[expect(dead_code)]
mod vtop_api;

use std::task::{Context, Poll, Waker};

use vtop_api::{Level, Region, Sum, Task};

fn main() {
    vtop_api::name_thread("the Rust thread");
    let solve = Region::new("solve", "Solver");
    let (residual, cells) = (Level::new("residual", "", "Solver"), Sum::new("cells", "bytes", ""));
    for i in 1..=1000 {
        let _solve = solve.enter();
        let _step = vtop_api::scope(&"steps"[..4]);
        residual.sample(i.into());
        cells.increase(2);
    }
    let mut polls = 0;
    let future = std::future::poll_fn(move |_| {
        polls += 1;
        if polls < 3 { Poll::Pending } else { Poll::Ready(()) }
    });
    let mut child = Box::pin(Task::new("child", Some(&Task::new("parent", None))).follow(future));
    let mut poll = || child.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
    while !std::thread::scope(|threads| threads.spawn(&mut poll).join().unwrap()) {}
    vtop_api::marker("solved");
    vtop_api::sent(8, 0);
    vtop_api::received(16, 0);
    for switch in [vtop_api::set_tracing, vtop_api::set_thread_tracing] {
        switch(false);
        drop(solve.enter());
        switch(true);
    }
    if vtop_api::is_tracing() {
        vtop_api::reset("solve");
        assert_eq!(["solve", "step"].map(|it| vtop_api::read(it).unwrap().calls), [0, 1000]);
        vtop_api::reset_all();
        assert_eq!(vtop_api::read("step").unwrap().calls, 0);
    }
}
