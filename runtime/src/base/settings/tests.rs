use super::*;

fn environment(variables: &[(&str, &str)]) -> Result<Settings> {
    Settings::from_variables(variables.iter().map(|&(name, value)| (name.into(), value.into())))
}

#[test]
fn values_are_read_as_meant() {
    for (name, typed, meant) in [
        ("transport", "TCP", "tcp"),
        ("Transport", " tcp, shm ", "shm,tcp"),
        ("persica_transport", "verbs tcp,", "verbs,tcp"),
        ("gpu-path", "Staged", "staged"),
        ("PERSICA_TIMEOUT", "0.25", "0.25"),
        ("timeout", "500 ms", "0.5"),
        ("timeout", "2min", "120"),
        ("rendezvous", "[::1]:7000", "[::1]:7000"),
        ("rendezvous", " node1:7000\n", "node1:7000"),
        ("interface", " ib0, eth* 10.1.0.0/16,", "ib0,eth*,10.1.0.0/16"),
        ("interface", "[FD00::1]", "fd00::1/128"),
        ("ports", "7471 - 7490", "7471-7490"),
        ("ports", "7471:7490", "7471-7490"),
        ("ports", "7471", "7471-7471"),
        ("log", "WARNING", "warn"),
        ("gpu_flush", "Always", "always"),
        ("nic", "mlx5_0", "mlx5_0"),
        ("nic", "mlx5_0:2", "mlx5_0:2"),
        ("nic", "mlx5_1:2, mlx5_0,", "mlx5_1:2,mlx5_0"),
        ("pkey", "0x8001", "0x8001"),
        ("pkey", "65535", "0xffff"),
        ("service_level", "15", "15"),
        ("ordering", "Strict", "strict"),
    ] {
        let settings = Settings::default().set(name, typed).unwrap();
        assert_eq!(settings.get(name).unwrap().as_deref(), Some(meant), "{name}={typed}");
    }
}

#[test]
fn empty_means_unset() {
    let settings = environment(&[("PERSICA_TRANSPORT", ""), ("PERSICA_RANK", " ")]).unwrap();
    assert_eq!((settings.transports, settings.rank), (Transports::ALL, None));

    let restored = settings.set("timeout", "1").unwrap().set("timeout", "").unwrap();
    assert_eq!(restored.timeout, Duration::from_secs(30));
}

#[test]
fn a_bad_value_is_named_with_what_would_do() {
    for (name, typed, advice) in [
        ("PERSICA_TRANSPORT", "tpc", "Did you mean tcp? The choices are shm, verbs, libfabric, tcp."),
        ("PERSICA_TRANSPORT", ",", "shm,verbs,libfabric,tcp"),
        ("PERSICA_GPU_PATH", "fast", "choice. The choices are auto, direct, staged."),
        ("PERSICA_TIMEOUT", "0", "seconds"),
        ("PERSICA_TIMEOUT", "-1", "seconds"),
        ("PERSICA_TIMEOUT", "nan", "seconds"),
        ("PERSICA_TIMEOUT", "1e30", "seconds"),
        ("PERSICA_SIZE", "0", "from 1 to 65536"),
        ("PERSICA_RENDEZVOUS", "node1", "host:port"),
        ("PERSICA_RENDEZVOUS", "fd00::1", "host:port"),
        ("PERSICA_INTERFACE", "10.1.0.0/33", "from 0 to 32"),
        ("PERSICA_INTERFACE", "10.1/16", "10.1.0.0/16"),
        ("PERSICA_INTERFACE", "^docker0", "Name those to use"),
        ("PERSICA_PORTS", "7490-7471", "7471-7490"),
        ("PERSICA_PORTS", "0-9", "from 1 to 65535"),
        ("PERSICA_SERVICE_LEVEL", "16", "from 0 to 15"),
        ("PERSICA_NIC", ":1", "name:port"),
        ("PERSICA_NIC", ",", "name:port"),
        ("PERSICA_RAILS", "0", "from 1 to 8"),
        ("PERSICA_QUEUE_PAIRS", "9", "from 1 to 8"),
    ] {
        let message = environment(&[(name, typed)]).unwrap_err().to_string();
        assert!([name, typed, advice].iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn a_misspelt_name_is_a_warning_in_the_environment_and_an_error_in_code() {
    let refusal = Settings::default().set("transprot", "tcp").unwrap_err();
    let message = refusal.to_string();
    assert!(message.starts_with("PERSICA_TRANSPROT: "), "{message}");
    assert!(message.contains("Did you mean PERSICA_TRANSPORT?"), "{message}");

    let settings = environment(&[("PERSICA_TRANSPROT", "tcp"), ("HOME", "/")]).unwrap();
    assert_eq!(settings.unknown, [refusal]);
}

#[test]
fn the_secret_is_never_shown() {
    let settings = Settings::default().set("secret", "open sesame").unwrap();
    assert!(!format!("{settings:?}").contains("sesame"));
    assert_eq!(settings.get("secret").unwrap().as_deref(), Some("(hidden)"));
}

#[test]
fn every_default_can_be_typed_back_in() {
    for Setting { name, default, .. } in Settings::describe() {
        let settings = Settings::default().set(name, default.as_deref().unwrap_or("")).unwrap();
        assert_eq!(settings.get(name).unwrap(), default);
    }
}

#[test]
fn the_manual_has_every_setting_as_it_is_declared() {
    const HEAD: &str = "| Setting | Default | Meaning |\n|---|---|---|\n";
    let row = |Setting { name, default, help }| {
        format!("| `{name}` | {} | {help} |\n", default.map_or("unset".into(), |value| format!("`{value}`")))
    };
    let declared: String = Settings::describe().map(row).collect();

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (before, rest) = page.split_once(HEAD).expect("the page has no table of settings");
    let listed: String = rest.split_inclusive('\n').take_while(|line| line.starts_with('|')).collect();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, [before, HEAD, &declared, &rest[listed.len()..]].concat()).unwrap();
    } else {
        assert_eq!(listed, declared, "run `UPDATE_DOCS=1 cargo test -p persica --lib the_manual`");
    }
}
