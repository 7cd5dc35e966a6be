package kraft

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/kauri/kauri/internal/security/auth"
	"github.com/kauri/kauri/record"
)

func userRecord(name string) []byte {
	key := kbin.AppendCompactBytes(nil, make([]byte, auth.SHA256.Size()))
	return value(addUser, text(name), []byte{byte(auth.SHA256)}, text("salt"), key, key, kbin.AppendInt32(nil, auth.MinIterations))
}

func TestKafkasUsersRulesAndListeners(t *testing.T) {
	m, err := files{logName: kafkas(t, logName)}.read(t)
	check(t, err)
	for password, want := range map[string]string{"example": "alice", "another": ""} {
		if _, user, _ := (auth.Users{ByName: m.Users}).Begin(auth.Plain)([]byte("\x00alice\x00" + password)); user != want {
			t.Errorf("the password %q logs in %q", password, user)
		}
	}
	if got := fmt.Sprint(slices.Collect(maps.Values(m.ACLs))); got != `[ALLOW "User:alice" from "*" to READ LITERAL TOPIC "orders"]` {
		t.Errorf("the rules are %s", got)
	}
	b := m.Brokers[1]
	if len(b.Endpoints) != 1 || b.Endpoints[0].Host != "127.0.0.1" || b.Endpoints[0].Protocol != "PLAINTEXT" || b.Release != 27 {
		t.Errorf("the broker is %+v", b)
	}
}

func TestWhoSetMinInSyncReplicas(t *testing.T) {
	log := kafkas(t, logName)
	m, err := files{logName: log}.read(t)
	check(t, err)
	if value := m.Settings[Resource{Kind: OfBroker}]["min.insync.replicas"]; value != "1" || !m.MinISRGenerated {
		t.Errorf("Kafka's own value %q passes for a choice", value)
	}
	choice, err := record.Encode(m.End, record.Options{}, record.Record{Value: value(setConfig, []byte{byte(OfBroker)}, text(""), text("min.insync.replicas"), text("1"))})
	check(t, err)
	m, err = files{logName: slices.Concat(log, choice)}.read(t)
	if err != nil || m.MinISRGenerated {
		t.Errorf("an operator's value passes for Kafka's own: %v", err)
	}
}

func TestBootstrapUsersCountUntilTheLogHasRecords(t *testing.T) {
	footer := kafkas(t, kafkasImage)
	for record.Batch(footer).Size() < len(footer) {
		footer = footer[record.Batch(footer).Size():]
	}
	bootstrap := slices.Concat(logOf(t, userRecord("first"))[logName], footer)
	for _, name := range []string{"../" + bootstrapName, zeroSnapshotName} {
		for log, c := range map[string]struct {
			files
			want string
		}{
			"no log":              {files{}, "[first]"},
			"an open transaction": {logOf(t, value(beginTransaction), userRecord("first")), "[first]"},
			"another user":        {logOf(t, userRecord("second")), "[second]"},
		} {
			c.files[name] = bootstrap
			m, err := c.read(t)
			check(t, err)
			if got := fmt.Sprint(slices.Sorted(maps.Keys(m.Users))); got != c.want {
				t.Errorf("%s and %s: the users are %s, want %s", name, log, got, c.want)
			}
		}
	}
}
