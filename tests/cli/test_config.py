import json


def config(nodetide, *flags):
    result = nodetide("config", "-o", "json", *flags)
    assert (result.status, result.err) == (0, "")
    return json.loads(result.out)


def test_text_ends_with_what_was_set_and_what_is_ignored(nodetide):
    out = nodetide("config", "--nodes=0:1:a", "--nodes", "0:2:b", "--dry_run", "--logtostderr").out

    defaults, chosen, ignored = out.split("\n\n")
    assert ["--scale-down-unneeded-time", "10m"] in map(str.split, defaults.splitlines())
    assert chosen.split() == ["Set", "--nodes=0:1:a", "--nodes=0:2:b", "--dry-run=true"]
    assert ignored.startswith("Ignored\n  --logtostderr: ")


def test_json_has_values_given_flags_ignored_flags_and_warnings(nodetide):
    report = config(nodetide, "--scan-interval=90s", "--feature-gates=A=true")

    assert list(report) == [
        "settings",
        "given",
        "ignored",
        "prices",
        "prepaid",
        "warnings",
        "windows",
    ]
    assert report["settings"]["scan-interval"] == "1m30s"
    assert report["given"] == ["feature-gates", "scan-interval"]
    assert list(report["ignored"]) == ["feature-gates"]
    assert len(report["warnings"]) == 1


def test_the_command_line_follows_the_environment(nodetide, monkeypatch):
    monkeypatch.setenv("NODETIDE_ARGS", "- --expander=random\n- --nodes=0:1:a\n- --v=2")
    monkeypatch.setenv("NODETIDE_CLUSTER_NAME", "prod")

    settings = config(nodetide, "--expander=priority", "--nodes=0:1:b")["settings"]

    assert (settings["expander"], settings["v"]) == ("priority", 2)
    assert settings["nodes"] == ["0:1:a", "0:1:b"]
    assert settings["cluster-name"] == "prod"


def test_a_quoted_list_is_not_taken_for_its_first_flags_value(nodetide):
    settings = config(nodetide, "--cluster-name=prod --dry-run")["settings"]

    assert (settings["cluster-name"], settings["dry-run"]) == ("prod", True)


def test_an_unknown_flag_is_refused_with_the_nearest(nodetide):
    error = nodetide("config", "--expandr", "price").error()

    assert error == "unknown flag --expandr (did you mean --expander?)"


def test_a_price_file_is_read_and_checked(nodetide, tmp_path):
    path = tmp_path / "prices.csv"
    assert "No such file" in nodetide("config", "--prices", path).error()

    path.write_text("instance_type,usd_per_hour\nm5.large,free\n")
    assert nodetide("config", "--prices", path).error().startswith(f"{path}, line 2: ")

    path.write_text("instance_type,usd_per_hour\nm5.large,0.096\n")
    assert config(nodetide, "--prices", path)["prices"] == {"m5.large/on-demand": 0.096}


def test_it_shows_the_next_windows_in_their_own_zone(nodetide, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1_806_100_000)
    window = "start=0_22_*_*_*,end=0_6_*_*_*,zone=Europe/Berlin,scale-down=off"

    text = nodetide("config", f"--schedule={window}").out
    spans = config(nodetide, f"--schedule={window}")["windows"][window]

    assert "Fri 2027-03-26 22:00 CET to Sat 2027-03-27 06:00 CET (open now)" in text
    assert "Sat 2027-03-27 22:00 CET to Sun 2027-03-28 06:00 CEST" in text
    assert spans[1] == {"opens": "2027-03-27T22:00:00+01:00", "closes": "2027-03-28T06:00:00+02:00"}
    assert len(spans) == 3


def test_a_name_that_is_no_pools_ocid_is_warned_of_on_oci(nodetide):
    flags = (
        "--cloud-provider=oci",
        "--nodes=0:3:ocid1.bogus",
        "--nodes=0:3:ocid1.nodepool.oc1.phx.a",
    )

    (warning,) = config(nodetide, *flags)["warnings"]

    assert "ocid1.bogus, which is not an OCID" in warning
    assert "ocid1.bogus, which" in nodetide("config", *flags).out
