use super::*;
use arrakis_abi::console::Stream;

fn labelled(pieces: &[&[u8]]) -> String {
    let mut lines = Lines::new(Some("web".into()), 4096);
    pieces.iter().map(|piece| lines.add(Stream::Output, piece)).collect()
}

#[test]
fn lines_are_labelled_whole_however_they_arrive() {
    assert_eq!(
        labelled(&[b"caf\xc3", b"\xa9\r\n\na\tb", b"\nheld"]),
        "web | café\nweb | \nweb | a\tb\n"
    );
}

#[test]
fn no_line_can_wipe_out_its_label() {
    assert_eq!(
        labelled(&[b"\r\x1b[2K\xc2\x9b\x9bcache | lost\n"]),
        "web | \\x0d\\x1b[2K\\x9b\\x9bcache | lost\n"
    );
}

#[test]
fn an_endless_line_is_broken() {
    let text = labelled(&[&[b'x'; 1024][..]; 8]);
    assert_eq!(text.lines().map(str::len).collect::<Vec<_>>(), [4096 + 6; 2]);
}

fn terminal() -> Terminal {
    Terminal::new(["web".into(), "cache".into()].into_iter(), 7)
}

#[test]
fn an_applications_last_words_come_before_its_end() {
    let mut terminal = terminal();
    terminal.hear(&FromMachine::Output { app: 1, stream: Stream::Error, bytes: b"oops".into() });
    let life = Life { phase: Phase::Exited, last_exit: Some(Exit::Code(3)), ..Life::default() };
    let text = terminal.hear(&FromMachine::Life { app: 1, life });
    assert_eq!(text, "cache | oops\narrakis: cache exited with status 3\n");
}

#[test]
fn only_a_whole_command_is_obeyed() {
    let mut terminal = terminal();
    let mut enter = |keys: &[u8]| {
        let text: String = keys.iter().map(|&key| terminal.press(key)).collect();
        (text, terminal.take_replies())
    };
    assert_eq!(enter(b"\x03\xff\0start cachx\x7fe\r\n").1, [ask(1, Order::Start)]);
    let (text, replies) = enter(b"stop db\r");
    assert!(text == "stop db\narrakis: there is no application `db`\n" && replies.is_empty());
    let mut random = fastrand::Rng::with_seed(1);
    assert_eq!(enter(&[0; 100_000].map(|_| random.u8(..))).1, []);
}
