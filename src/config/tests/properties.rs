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
fn a_duration_is_the_sum_of_its_parts() {
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let (mut text, mut expected) = (String::new(), Duration::ZERO);
        for _ in 0..rng.usize(1..4) {
            let (unit, millis) = rng.choice(units).unwrap();
            let thousandths = rng.u64(..1_000_000);
            text += &format!("{}.{:03}{unit}", thousandths / 1000, thousandths % 1000);
            expected += Duration::from_micros(thousandths * millis);
        }
        assert_eq!(duration::parse(&text), Ok(expected), "{text}");
    }
}

#[test]
fn durations_have_the_edges_that_go_gives_them() {
    for (text, nanos) in [
        ("0", 0),
        ("+5ns", 5),
        (".5us", 500),
        ("1.\u{b5}s", 1000),
        ("9223372036854775807ns", i64::MAX as u64),
    ] {
        assert_eq!(duration::parse(text), Ok(Duration::from_nanos(nanos)));
    }
    let huge = "9".repeat(38) + "h";
    let too_long = "9223372036854775808ns";
    for text in [
        "", "5", "s", ".s", "1.2.3s", "-1s", "1d", "1 s", "1m5", too_long, &huge,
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
            Err(error) => assert!(!error.problem.contains(char::is_control), "{error}"),
        }
    }
}
