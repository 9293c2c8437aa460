//! `run` on a real terminal, driven by tmux.

use crate::prelude::*;

pub(crate) struct Screen<'a>(&'a World);

impl<'a> Screen<'a> {
    /// An interactive shell in which `fence` is `fetchfence run`.
    pub(crate) fn open(world: &'a World) -> Self {
        world.write(
            "rc",
            format!(
                "PS1='ready$ '; alias fence='fetchfence run --managed-dir ../managed {}'\n",
                world.wiring().join(" ")
            ),
        );
        let screen = Self(world);
        screen.tmux(&[
            "new-session",
            "-d",
            "-x",
            "250",
            "-y",
            "50",
            "bash --noprofile --rcfile ../rc",
        ]);
        screen.shows("ready$");
        screen
    }

    fn tmux(&self, args: &[&str]) -> String {
        Ran::of(
            self.0
                .program("tmux")
                .args(["-f", "/dev/null", "-S", &self.0.text_path("tmux")])
                .args(args),
        )
        .stdout
    }

    pub(crate) fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    pub(crate) fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub(crate) fn text(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    #[track_caller]
    pub(crate) fn shows(&self, part: &str) {
        eventually(part, || self.text().contains(part).then_some(()));
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.text().trim_end());
        }
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn job_control_window_size_and_ctrl_c_work() {
    need_confinement!("tmux -V");
    let world = World::new();
    world.write("project/job", "trap 'stty size' WINCH; stty size; while true; do read -t 0.1 word && echo got-$word; done");
    let screen = Screen::open(&world);
    screen.enter("fence -- bash job");
    screen.shows("50 250");
    screen.tmux(&["resize-window", "-x", "240", "-y", "45"]);
    screen.shows("45 240");
    screen.press("C-z");
    screen.shows("Stopped");
    screen.enter("echo shell-$((1+1)); fg");
    screen.shows("shell-2");
    screen.enter("again");
    screen.shows("got-again");
    screen.press("C-c");
    screen.shows("0 allowed");
    screen.enter("echo status-$?");
    screen.shows("status-130");
}

#[test]
fn a_program_that_suspends_itself_and_a_shell_inside_both_give_the_terminal_back() {
    need_confinement!("tmux -V");
    let world = World::new();
    let screen = Screen::open(&world);
    screen.enter("fence -- sh -c 'kill -TSTP 0; echo resumed-$((1+1))'");
    screen.shows("Stopped");
    screen.enter("fg");
    screen.shows("resumed-2");
    screen.shows("0 allowed");

    screen.enter("sh -c 'fetchfence run --managed-dir ../managed -- env PS1=inner-$((2+2)) bash --norc; echo left-$((3+3)); read x; echo read-$x'");
    screen.shows("inner-4");
    screen.enter("sleep 0 & wait; exit");
    screen.shows("left-6");
    screen.enter("after");
    screen.shows("read-after");
}

#[test]
fn blocks_wait_while_a_full_screen_program_has_the_terminal() {
    need_confinement!("tmux -V", "curl -V");
    let world = World::new();
    let screen = Screen::open(&world);
    screen.enter("fence -- sh -c 'stty raw; curl -s https://evil.test; sleep 0.3; echo drawn-$((1+1)); head -c1; stty sane'");
    screen.shows("drawn-2");
    assert!(!screen.text().contains("blocked"));
    screen.press("q");
    screen.shows("blocked CONNECT evil.test:443 by curl");
}
