package metadata

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kauri/kauri/internal/security/acl"
	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
)

// applied returns the image after commands that have been through the log's encoding.
func applied(t *testing.T, m *Image, commands ...Command) *Image {
	t.Helper()
	for _, c := range commands {
		data, err := EncodeCommand(c)
		must(t, err)
		c, err = DecodeCommand(data)
		must(t, err)
		m, err = m.Apply(m.Index+1, c)
		must(t, err)
	}
	return m
}

// version1 returns the metadata of two nodes and a topic, as the first release keeps it.
func version1(t *testing.T) *Image {
	return applied(t, NewImage(),
		RegisterBroker{Broker: Broker{ID: 1}, ClusterID: ID{1}, Voters: []int32{1, 2}}, RegisterBroker{Broker: Broker{ID: 2}},
		CreateTopic{Name: "t", ID: ID{2}, Placement: Placement{Count: 1, Replicas: 2, Limit: 1}})
}

// raising returns the command that upgrades m, whose nodes were given these defaults.
func raising(m *Image, given ...settings.Values) RaiseVersion {
	starts, epochs := map[int32]Start{}, map[int32]uint64{}
	for i, values := range given {
		id := int32(i + 1)
		starts[id], epochs[id] = Start{Directory: ID{byte(id)}, Given: settings.GivenDefaults(values, nil)}, m.Brokers[id].Epoch
	}
	return RaiseVersion{Epochs: epochs, Settings: m.PlanFirstSettings(starts)}
}

func TestASnapshotOfVersion1HasOnlyTheFieldsOfTheFirstRelease(t *testing.T) {
	var fields map[string]json.RawMessage
	must(t, json.Unmarshal([]byte(text(t, version1(t))), &fields))
	want := []string{"brokers", "cluster", "deleted", "index", "nextProducerID", "settingsIndex", "topics", "voters"}
	if diff := cmp.Diff(want, slices.Sorted(maps.Keys(fields))); diff != "" {
		t.Fatal(diff)
	}
}

func TestASnapshotKeepsTheVersionAndALaterOneIsRefused(t *testing.T) {
	m := version1(t)
	snapshot := text(t, applied(t, m, raising(m, settings.Values{"log.retention.ms": "-1"}, nil)))
	restored, err := DecodeImage([]byte(snapshot))
	must(t, err)
	if restored.Version() != LatestVersion || text(t, restored) != snapshot {
		t.Fatalf("%s became %s", snapshot, text(t, restored))
	}
	if _, err := DecodeImage([]byte(strings.Replace(snapshot, `"version":2`, `"version":3`, 1))); !errors.Is(err, manifest.ErrVersion) {
		t.Fatal(err)
	}
}

func TestTheVersionIsNotRaisedPastANodeThatHasRestarted(t *testing.T) {
	m := version1(t)
	raise := raising(m, nil, nil)
	for _, id := range []int32{2, 3} {
		restarted := applied(t, m, RegisterBroker{Broker: Broker{ID: id}})
		if after, err := restarted.Apply(restarted.Index+1, raise); !errors.Is(err, ErrOutdated) || after.Version() != 1 {
			t.Errorf("after node %d registered: version %d, %v", id, after.Version(), err)
		}
	}
}

func TestAnUpgradeStoresTheValueThatKeepsMost(t *testing.T) {
	const retention, policy = "log.retention.ms", "log.cleanup.policy"
	imported := version1(t)
	imported.BrokerSettings = map[string]settings.Values{EveryBroker: {retention: "1000", "min.insync.replicas": "1", "message.max.bytes": "9"}}
	for name, c := range map[string]struct {
		image               *Image
		first, second, want settings.Values
	}{
		"no limit wins":               {version1(t), settings.Values{retention: "5"}, settings.Values{retention: "-1"}, settings.Values{retention: "-1"}},
		"a node without a flag":       {version1(t), settings.Values{retention: "5"}, nil, settings.Values{retention: "604800000"}},
		"a founder without a flag":    {NewImage(), settings.Values{retention: "5"}, nil, settings.Values{retention: "5"}},
		"the narrower policy":         {version1(t), settings.Values{policy: "delete,compact"}, settings.Values{policy: "Compact"}, settings.Values{policy: "Compact"}},
		"policies that share nothing": {version1(t), settings.Values{policy: "compact"}, nil, settings.Values{policy: ""}},
		"nothing given":               {version1(t), nil, nil, nil},
		"an import, and more":         {imported, settings.Values{retention: "2000"}, nil, settings.Values{retention: "2000", "message.max.bytes": "9"}},
		"an import, and less":         {imported, settings.Values{retention: "5"}, nil, settings.Values{retention: "1000", "message.max.bytes": "9"}},
	} {
		raised := applied(t, c.image, raising(c.image, c.first, c.second))
		if !maps.Equal(raised.StoredSettings, c.want) || len(raised.BrokerSettings) > 0 {
			t.Errorf("%s: stored %v, and dynamic %v", name, raised.StoredSettings, raised.BrokerSettings)
		}
	}
}

func TestAnUpgradeLeavesAnAlteredDefaultInForce(t *testing.T) {
	m := applied(t, version1(t), SetBrokerSettings{Now: settings.Values{"log.retention.ms": "1000"}})
	forever := settings.Values{"log.retention.ms": "-1"}
	topic, err := settings.ResolveTopic(nil, applied(t, m, raising(m, forever, forever)).Layers(1, forever))
	if err != nil || topic.RetentionAge.Milliseconds() != 1000 {
		t.Fatal(topic.RetentionAge, err)
	}
}

func TestWhatAStartMustEnforce(t *testing.T) {
	type enforcement = settings.Enforcement
	want := func(what string, m *Image, node int32, required enforcement) {
		t.Helper()
		if got := m.Required(node); got != required {
			t.Errorf("%s: got %+v, want %+v", what, got, required)
		}
	}
	m := version1(t)
	want("version 1", m, 1, enforcement{})
	secured := applied(t, m, ChangeUser{Name: "alice", Set: []auth.Credential{{Hash: auth.SHA256}}})
	secured.ACLs = make(acl.Set, 1)
	want("version 1 with users and ACLs", secured, 1, enforcement{Logins: settings.LoginsOnSomeListeners, ACLs: true})

	m = applied(t, m, raising(m, nil, nil))
	start := func(node int32, enforced enforcement) {
		c, _ := m.PlanStart(node, Start{Directory: ID{byte(node)}, Enforced: enforced})
		m = applied(t, m, c)
	}
	start(1, enforcement{Logins: settings.LoginsEverywhere, ACLs: true})
	want("the second node", m, 2, enforcement{Logins: settings.LoginsEverywhere, ACLs: true})
	start(2, enforcement{Logins: settings.LoginsOnSomeListeners})
	want("a node that joins", m, 3, enforcement{Logins: settings.LoginsOnSomeListeners, ACLs: true})
	want("the first node", m, 1, enforcement{Logins: settings.LoginsEverywhere, ACLs: true})
}
