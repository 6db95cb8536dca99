//! Seeded random input for the parsers.

use std::net::IpAddr;
use std::time::Duration;

use fastrand::Rng;
use ipnet::IpNet;

use super::*;

#[test]
fn a_cidr_list_reads_back_however_it_is_separated() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let mut expected = Network::default();
        let mut words = Vec::new();
        for _ in 0..rng.usize(..6) {
            let (address, length) = match rng.bool() {
                true => (IpAddr::V4(rng.u32(..).into()), rng.u8(..=32)),
                false => (IpAddr::V6(rng.u128(..).into()), rng.u8(..=128)),
            };
            let (mark, list) = match rng.bool() {
                true => ("!", &mut expected.hidden),
                false => ("", &mut expected.sort_order),
            };
            list.push(IpNet::new(address, length).unwrap().trunc());
            words.push(format!("{mark}{address}/{length}"));
        }
        let list = match rng.choice([",", " ", ", ", "\n", ",,\t", ""]).unwrap() {
            "" => format!("{words:?}"),
            separator => format!("{:?}", words.join(separator)),
        };
        let text = with(&format!("features: {{ip_sort_order: {list}}}"));
        assert_eq!(config(text).features.network, expected, "{list}");
    }
}

#[test]
fn a_duration_is_as_go_prints_it_and_has_a_unit() {
    for (text, millis) in [
        ("0", 0),
        ("0s", 0),
        ("500ms", 500),
        ("90s", 90_000),
        ("1m30.5s", 90_500),
        ("1.5h", 5_400_000),
        ("1.5h30m", 7_200_000),
        (".5s", 500),
        ("1.s", 1_000),
        ("+30s1m", 90_000),
        ("0.1s0.2s", 300),
        ("2000\u{3bc}s", 2),
        ("2000\u{b5}s", 2),
        ("1 hour 30 mins", 5_400_000),
        ("2h0m0s", 7_200_000),
    ] {
        assert_eq!(duration::parse(text), Ok(Duration::from_millis(millis)));
    }
    let huge = "9".repeat(38) + "h";
    for text in [
        "", "5", "s", "1.2.3s", "-1s", "1d", "1m5", "2562048h", &huge,
    ] {
        assert_eq!(duration::parse(text).ok(), None, "{text}");
    }
}

#[test]
fn a_damaged_file_gives_a_config_or_a_one_line_error() {
    let home = Home::new();
    let example: Vec<_> = examples::with_every_key(&home).chars().collect();
    let noise: Vec<_> = "\n\t :-,.!&*[]{}<>|'\"#%09s\u{e9}\u{1b}".chars().collect();
    let mut rng = Rng::with_seed(3);
    for _ in 0..500 {
        let mut text = example.clone();
        for _ in 0..rng.usize(1..4) {
            text[rng.usize(..example.len())] = *rng.choice(&noise).unwrap();
        }
        match home.load(String::from_iter(text)) {
            Ok(loaded) => assert_eq!(loaded.config.clusters.len(), 1),
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{error}"),
        }
    }
}
