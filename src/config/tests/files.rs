//! Files that are missing, endless or built to explode, and those that hold secrets.

use std::process::Command;

use super::*;

#[test]
fn a_missing_file_is_named() {
    let error = load(Path::new("/absent/config.yaml")).unwrap_err();
    let expected = "/absent/config.yaml: no such file; write it with `proxmox-ccm setup proxmox`, \
                    or name another with --cloud-config";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn only_a_regular_file_is_opened() {
    let home = Home::new();
    let fifo = home.path("fifo");
    assert!(
        Command::new("mkfifo")
            .arg(&fifo)
            .status()
            .unwrap()
            .success()
    );
    for path in [&fifo, Path::new("/dev/zero"), home.0.path()] {
        assert!(load(path).unwrap_err().what.ends_with("not a regular file"));
    }
}

#[test]
fn the_size_limit_is_exact() {
    let padded = |size: usize| CLEAN.to_string() + &"#".repeat(size - CLEAN.len());
    assert_eq!(config(padded(text::MAX_BYTES)), config(CLEAN));
    assert_refused(&padded(text::MAX_BYTES + 1), "larger than the limit");
}

#[test]
fn broken_encodings_are_refused() {
    for bytes in [&b"clusters:\n# caf\xe9\n"[..], b"\xff\xfea\0b"] {
        assert_eq!(Home::new().load(bytes).unwrap_err().what, "not UTF-8 text");
    }
}

#[test]
fn utf_16_without_a_byte_order_mark_is_to_be_saved_as_utf_8() {
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let file = Vec::from_iter(CLEAN.encode_utf16().flat_map(bytes));
        let fix = Home::new().load(file).unwrap_err().fix.unwrap();
        assert!(fix.contains("save the file as UTF-8"), "{fix}");
    }
}

#[test]
fn bombs_are_refused() {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    let nested = format!("a0: &a0 a\n{}", (0..9).map(level).collect::<String>());
    let wide = format!("a: &a {}\nb: [{}]", "a".repeat(100_000), "*a,".repeat(99));
    assert_refused(&nested, "holds too many values");
    assert_refused(&wide, "holds too many values");
    assert_refused("a: &a [*a]", "line 1: not valid YAML (recursion limit");
    assert_refused(
        &"- ".repeat(1000),
        "line 1: not valid YAML (recursion limit",
    );
    assert_refused(&"[".repeat(500_000), "line 1: more than 128 brackets");
}

#[test]
fn the_files_that_hold_a_secret_are_listed() {
    let home = Home::new();
    home.write("id", "\u{feff}k8s@pve!ccm\r\n");
    let in_files = CLEAN
        .replace("token_id: k8s@pve!ccm", "token_id_file: id")
        .replace(&format!("secret: {SECRET}"), "secret_file: token");
    let expected = Loaded {
        config: config(CLEAN),
        warnings: Vec::new(),
        secret_files: vec![home.path("token")],
        named_files: vec![home.path("id"), home.path("token")],
    };
    assert_eq!(home.load(&in_files), Ok(expected));
    let inline = home.load(CLEAN).unwrap();
    assert_eq!(inline.secret_files, [home.path("config.yaml")]);

    home.write("token", "\n");
    let empty = "clusters[0].token_secret_file: the file is empty; write the token_secret into it";
    assert_eq!(home.load(&in_files).unwrap_err().to_string(), empty);
}
