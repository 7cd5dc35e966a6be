package broker_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/vfs"
)

// startListening starts a broker in memory. Its settings have spaces between them.
func startListening(t *testing.T, listen, advertise, settings string) (*broker.Broker, *logBuffer, error) {
	log := new(logBuffer)
	config := broker.Config{
		DataDir: "/data", FS: vfs.NewMemory(), Listen: listen, Advertise: advertise,
		Settings: settingsOf(strings.Fields(settings)...), Logger: slog.New(slog.NewTextHandler(log, nil)),
	}
	b, err := broker.Start(config)
	if err == nil {
		t.Cleanup(func() { must(t, b.Close()) })
	}
	return b, log, err
}

func servesStrangers(t *testing.T, address string) bool {
	t.Helper()
	c, request := wiretest.Dial(t, address), &kmsg.MetadataRequest{}
	defer c.Close()
	_, err := c.Write(wiretest.Frame(request, 1))
	must(t, err)
	_, err = c.TryReceive(request)
	return err == nil
}

func TestListenMovesAListenerAndKeepsItsProtocol(t *testing.T) {
	keystore := " ssl.keystore.location=" + authtest.NewAuthority(t).Issue("broker")
	for settings, open := range map[string]bool{
		"":                                       true,
		"listeners=PLAINTEXT://127.0.0.1:1":      true,
		"listeners=SASL_PLAINTEXT://127.0.0.1:1": false,
		"listeners=SASL_SSL://127.0.0.1:1" + keystore: false,
		"listeners=c://127.0.0.1:2,out://127.0.0.1:1 controller.listener.names=C listener.security.protocol.map=OUT:SASL_PLAINTEXT": false,
	} {
		address := peertest.FreeAddress(t)
		b, _, err := startListening(t, address, "kafka.invalid:7", settings)
		must(t, err)
		same(t, "the address with "+settings, b.Addr(), address)
		same(t, "strangers are served with "+settings, servesStrangers(t, address), open)
	}
	secured := brokertest.Start(t, brokertest.Setting("listeners", "SASL_PLAINTEXT://127.0.0.1:1"))
	same(t, "brokertest serves strangers", servesStrangers(t, secured.Addr()), false)
}

func TestAmongSeveralListenersOnlyANamedOneMoves(t *testing.T) {
	inside, outside := peertest.FreeAddress(t), peertest.FreeAddress(t)
	settings := "listeners=IN://" + inside + ",OUT://127.0.0.1:1 listener.security.protocol.map=IN:PLAINTEXT,OUT:SASL_PLAINTEXT"
	for _, c := range []struct{ listen, advertise, want string }{
		{outside, "", "say which, as IN://" + outside},
		{"PLAINTEXT://" + outside, "", `"PLAINTEXT" is not among the listeners`},
		{"OUT://" + outside, "kafka.invalid:7", "say which, as IN://kafka.invalid:7"},
	} {
		_, _, err := startListening(t, c.listen, c.advertise, settings)
		wantErrorSaying(t, settings, err, c.want)
	}
	_, _, err := startListening(t, "out://"+outside, "OUT://kafka.invalid:7", settings+" advertised.listeners=IN://inside.invalid:8")
	must(t, err)
	same(t, "strangers are served outside", servesStrangers(t, outside), false)
	told := ask[*kmsg.MetadataResponse](dial(t, inside), &kmsg.MetadataRequest{}).Brokers[0]
	same(t, "the address told inside", told.Host, "inside.invalid")
}

func TestASecuritySettingThatDoesNotActStopsTheStartOrIsNamed(t *testing.T) {
	authority := authtest.NewAuthority(t)
	files := " ssl.keystore.location=" + authority.Issue("broker") + " ssl.truststore.location=" + authority.File
	const open, sasl = "listeners=PLAINTEXT://127.0.0.1:0 ", "listeners=SASL_SSL://127.0.0.1:0 "
	for settings, want := range map[string]string{
		open + "ssl.client.auth=required" + files:                                 "ssl.client.auth=required cannot hold",
		open + "listener.name.plaintext.ssl.client.auth=required" + files:         "listener.name.plaintext.ssl.client.auth=required cannot hold",
		open + "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PLAINTEXT:SSL": `gives "PLAINTEXT" two protocols`,
	} {
		_, _, err := startListening(t, "", "", settings)
		wantErrorSaying(t, settings, err, want)
	}
	for settings, want := range map[string]string{
		open + files:                              "ssl.keystore.location: no listener",
		open + "sasl.enabled.mechanisms=PLAIN":    "sasl.enabled.mechanisms: no listener",
		open + "super.users=User:admin":           "super.users: ACLs are off",
		sasl + "ssl.client.auth=required" + files: "ssl.client.auth: no listener",
	} {
		_, log, err := startListening(t, "", "", settings)
		must(t, err)
		log.want(t, want)
	}
	_, log, err := startListening(t, "", "", "listeners=SSL://127.0.0.1:0 ssl.client.auth=required"+files)
	must(t, err)
	same(t, "the log when every setting acts", log.String(), "")
}
