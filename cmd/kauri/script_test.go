package main

import (
	"context"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

const testPatience = 30 * time.Second

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"kauri": main}) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A stage is what a script's verbs share.
type stage struct {
	broker  *brokertest.Broker
	clients map[string]*kgo.Client
	t       testing.TB
	cluster *brokertest.Cluster
}

func stageOf(ts *testscript.TestScript) *stage { return ts.Value(stageKey{}).(*stage) }

type stageKey struct{}

// Each script has a broker of its own, and gives $B to every command to reach it.
func TestScripts(t *testing.T) {
	slow.Test(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			t := env.T().(testing.TB)
			s := &stage{t: t, broker: brokertest.Start(t, brokertest.Setting("group.consumer.heartbeat.interval.ms", "200")), clients: map[string]*kgo.Client{}}
			env.Values[stageKey{}] = s
			env.Setenv("ADDR", s.broker.Addr())
			env.Setenv("B", "--brokers="+s.broker.Addr())
			env.Setenv("CLOSED", closedAddress(t))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"secure": secure, "await": await, "write": write, "pad": pad, "listen": listen, "restart": restart, "nodes": nodes, "halt": halt,
			"join": join, "leave": leave, "transact": transact, "conclude": conclude,
		},
	})
}

// await PATTERN PROGRAM ARG... is exec, repeated until standard output matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(testPatience); ; time.Sleep(50 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("no match for %#q in %v", args[0], testPatience)
		}
	}
}

// write FILE TEXT writes text that has Go's escapes.
func write(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(args[1], `"`, `\"`) + `"`)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o666))
}

// pad FILE N replaces each @ in a file with N bytes.
func pad(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[1])
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(ts.ReadFile(args[0]), "@", strings.Repeat("x", n))), 0o666))
}

func listenLocally(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// closedAddress is the near end of a connection. That refuses others, and no
// other test can take its port.
func closedAddress(t testing.TB) string {
	conn, err := net.Dial("tcp", listenLocally(t).Addr().String())
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

// listen VARIABLE silent|http sets a variable to the address of a server that is no broker.
func listen(ts *testscript.TestScript, _ bool, args []string) {
	listener := listenLocally(stageOf(ts).t)
	ts.Setenv(args[0], listener.Addr().String())
	if args[1] == "http" {
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = conn.Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
				_ = conn.Close()
			}
		}()
	}
}

// restart [ID] restarts the broker, or a node of the cluster.
func restart(ts *testscript.TestScript, _ bool, args []string) {
	if len(args) == 0 {
		stageOf(ts).broker.Restart()
	} else {
		stageOf(ts).cluster.Nodes[nodeID(args[0])-1].Restart()
	}
}

// nodes N starts a cluster, and points $B at it. $DIR1 and so on are the nodes' data directories.
func nodes(ts *testscript.TestScript, _ bool, args []string) {
	count, err := strconv.Atoi(args[0])
	ts.Check(err)
	s := stageOf(ts)
	s.cluster = brokertest.StartCluster(s.t, count)
	ts.Setenv("B", "--brokers="+strings.Join(s.cluster.Addrs(), ","))
	for i, node := range s.cluster.Nodes {
		ts.Setenv("DIR"+strconv.Itoa(i+1), node.Dir())
	}
}

// halt ID stops one of its nodes.
func halt(ts *testscript.TestScript, _ bool, args []string) {
	stageOf(ts).cluster.Nodes[nodeID(args[0])-1].Stop()
}

func scriptClient(ts *testscript.TestScript, name string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(ts.Getenv("ADDR")), kgo.ClientID(name))...)
	ts.Check(err)
	ts.Defer(client.Close)
	stageOf(ts).clients[name] = client
	return client
}

// join NAME GROUP classic|consumer TOPIC starts a member that commits nothing.
func join(ts *testscript.TestScript, _ bool, args []string) {
	options := []kgo.Opt{
		kgo.ConsumerGroup(args[1]), kgo.ConsumeTopics(args[3]), kgo.DisableAutoCommit(),
		kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(100 * time.Millisecond),
	}
	if args[2] == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	scriptClient(ts, args[0], options...)
}

// leave NAME ends a member.
func leave(ts *testscript.TestScript, _ bool, args []string) {
	stageOf(ts).clients[args[0]].LeaveGroup()
}

// transact ID TOPIC VALUE writes to partition 0 in a transaction, and leaves it open.
func transact(ts *testscript.TestScript, _ bool, args []string) {
	client := scriptClient(ts, args[0], kgo.TransactionalID(args[0]), kgo.TransactionTimeout(5*time.Minute),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	ctx, cancel := context.WithTimeout(context.Background(), testPatience)
	defer cancel()
	ts.Check(client.BeginTransaction())
	ts.Check(client.ProduceSync(ctx, &kgo.Record{Topic: args[1], Value: []byte(args[2])}).FirstErr())
	ts.Check(wiretest.AwaitTopic(ctx, client, args[1]))
}

// conclude ID commit|abort ends a transaction.
func conclude(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), testPatience)
	defer cancel()
	ts.Check(stageOf(ts).clients[args[0]].EndTransaction(ctx, args[1] == "commit"))
}

// secure points $B at a broker with TLS, SASL and ACLs. $CA trusts it, and $ADMIN $SECRET log in.
func secure(ts *testscript.TestScript, _ bool, _ []string) {
	authority := authtest.NewAuthority(stageOf(ts).t)
	b, err := broker.Start(broker.Config{DataDir: "/data", FS: vfs.NewMemory(), Listen: "SASL_SSL://127.0.0.1:0", Settings: map[string]string{
		"ssl.keystore.location": authority.Issue("broker"), "authorizer.class.name": "StandardAuthorizer", "super.users": "User:admin",
		"sasl.initial.user": "admin", "sasl.initial.password.file": ts.MkAbs("admin.password"),
	}})
	ts.Check(err)
	ts.Defer(func() { _ = b.Close() })
	ts.Setenv("B", "--brokers="+b.Addr())
	ts.Setenv("CA", "--tls-ca="+authority.File)
	ts.Setenv("ADMIN", "--sasl-user=admin")
	ts.Setenv("SECRET", "--sasl-password-file=admin.password")
}
