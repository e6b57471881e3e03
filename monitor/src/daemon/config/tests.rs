use super::*;

const SHIPPED: &str = include_str!("../../../../packaging/lockmon.toml");

fn parse(text: &str) -> Result<Config> {
    Config::parse(text, &Overrides::default())
}

#[test]
fn the_shipped_file_states_the_defaults() {
    let uncommented = SHIPPED.split("# Examples").next().unwrap().replace("\n#", "\n");
    let settings = uncommented.lines().filter(|line| !line.starts_with([' ', '#']));
    let settings = settings.collect::<Vec<_>>().join("\n");
    assert!(settings.contains("long_hold"));
    assert_eq!(parse(&settings).unwrap(), parse("").unwrap());
    assert_eq!(parse(SHIPPED).unwrap(), parse("").unwrap());
}

#[test]
fn a_target_overrides_flags_which_override_the_defaults() {
    let text = "[defaults]\nlong_hold = '9s'\nbudget = 2\nsuppress = ['a']\n\
                [[target]]\nname = 'slurmd'\n\
                [[target]]\nname = 'db'\nuser = 'root'\nlong_hold = '3s'\nsuppress = ['b']\n";
    let flags = Overrides { long_hold: Some(Duration::from_secs(7)), ..Overrides::default() };
    let rules = Config::parse(text, &flags).unwrap().rules;
    assert_eq!(rules[0].settings.long_hold.as_secs(), 7);
    assert_eq!(rules[1].settings.long_hold.as_secs(), 3);
    assert_eq!(rules[1].settings.budget, Some(0.02));
    assert_eq!(rules[1].settings.suppress, ["a", "b"]);
    assert_eq!(rules[1].user, Some(0));
}

#[test]
fn a_mistake_is_refused_with_its_line_and_a_fix() {
    let cases = [
        ("[defaults]\nlong-hold = '5s'", "line 2", "did you mean `long_hold`"),
        ("[defaults]\n\nlong_hold = 5", "line 3", "with a unit"),
        ("[defaults]\nprobes = 'all'", "line 2", "look, waits"),
        ("[defaults]\nbudget = 0", "line 2", "above zero"),
        ("[defaults]\nmute = ['dedlock']", "line 2", "did you mean `deadlock`"),
        ("[defaults]\nuser = 0", "line 1", "[[target]]"),
        ("[[targets]]", "line 1", "did you mean `target`"),
        ("\n[[target]]\nname = 'slurmctl'", "line 2", "write slurmctld"),
        ("[[target]]\nname = 'slurmd'\nuser = 0", "line 1", "remove the selectors"),
        ("[[target]]\nname = 'a'\nexecutable = 'a'", "line 3", "*/a"),
        ("[[target]]\nname = 'a'\nexecutable = '/a '", "line 3", "remove the space"),
        ("[[target]]\nname = 'a'\nunit = 'a'", "line 3", "a.service"),
        ("[[target]]\nname = 'a\"b'", "line 2", "letters"),
        ("[incidents]\nmax_size = 5", "line 2", "100MiB"),
        ("[alertmanager]\nurls = ['host:9093']", "line 2", "http://"),
        ("[jobs]\ncommand = '/bin/mail root'", "line 2", "as a list"),
        ("[jobs]\ncommand = ['mail']", "line 2", "whole path"),
        ("[jobs]\nlast_look = 2", "line 2", "\"off\""),
        ("[jobs]\nverdict_dir = 'verdicts'", "line 2", "whole path"),
        ("[jobs]\nadmincomment = true", "line 2", "did you mean `admin_comment`"),
    ];
    for (text, line, fix) in cases {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.starts_with(line) && error.contains(fix), "{text}: {error}");
    }
}

#[test]
fn a_unit_is_matched_only_where_root_named_it() {
    let config = parse("[[target]]\nname = 'db'\nunit = 'db@*.service'").unwrap();
    let matches = |cgroup| config.rules[0].matches(&Identity::in_cgroup(cgroup), None);
    assert!(matches("0::/system.slice/system-db.slice/db@1.service/worker"));
    assert!(!matches("0::/user.slice/user-1000.slice/user@1000.service/app.slice/db@1.service"));
}

#[test]
fn all_selectors_must_match() {
    let config = parse("[[target]]\nname = 'a'\ncgroup = '/batch/*'\nexecutable = '/a'").unwrap();
    let mut process = Identity::in_cgroup("3:cpu:/\n2:freezer:/batch/7");
    assert!(!config.rules[0].matches(&process, None));
    process.executable = "/a".into();
    assert!(config.rules[0].matches(&process, None));
}

#[test]
fn fuzz_configuration() {
    let shipped = include_str!("../../../../packaging/lockmon.toml").lines();
    let settings = shipped.filter(|line| !line.starts_with("# "));
    let all = String::from_iter(settings.map(|line| format!("{}\n", line.trim_start_matches('#'))));
    let all = all.replace("\"mysql\"", "27").replace("urls = []", "urls = ['http://a:9093']");
    let short = "[defaults]\nlong_hold = '5s'\nbudget = '1.5%'\n[incidents]\nmax_size = '9GiB'";
    crate::fuzz::text(500, &[&all, short], |text| {
        let Ok(Config { defaults, .. }) = Config::parse(text, &Default::default()) else {
            return false;
        };
        let thresholds = monitor_core::thresholds::Thresholds {
            long_hold: defaults.long_hold,
            stall: defaults.stall,
        };
        assert!(std::time::Instant::now().checked_add(thresholds.time_to_decide()).is_some());
        assert!(defaults.budget.is_none_or(|share| share.is_finite() && share > 0.0));
        true
    });
}
