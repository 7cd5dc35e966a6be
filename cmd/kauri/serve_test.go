//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

// A server is kauri serve in a process of its own.
type server struct {
	*exec.Cmd
	address string // empty if it did not start
	said    string // until then
}

var serving = regexp.MustCompile(`msg=serving (?:node=\d+ )?address=(\S+)`)

func startServer(t *testing.T, dir string, args ...string) *server {
	t.Helper()
	return startCommand(t, dir, nil, append([]string{"kauri", "serve", "--listen", "127.0.0.1:0"}, args...)...)
}

// startCommand gives the server no variables but these.
func startCommand(t *testing.T, dir string, variables []string, command ...string) *server {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testPatience)
	s := &server{Cmd: exec.CommandContext(ctx, command[0], command[1:]...)}
	s.Dir, s.Env = dir, append([]string{"GORACE=atexit_sleep_ms=0"}, variables...)
	stderr, err := s.StderrPipe()
	check(t, err)
	check(t, s.Start())
	t.Cleanup(func() { cancel(); _ = s.Wait() })
	for lines := bufio.NewScanner(stderr); s.address == "" && lines.Scan(); {
		s.said += lines.Text() + "\n"
		if found := serving.FindStringSubmatch(lines.Text()); found != nil {
			s.address = found[1]
		}
	}
	return s
}

func (s *server) stop(t *testing.T) {
	t.Helper()
	terminate(t, s.Cmd, 0)
}

// produceUntilCut pipelines numbered records of one producer, from next on. It
// signals the server after some, and returns how many are then acknowledged.
func produceUntilCut(t *testing.T, s *server, next int32, signal syscall.Signal) int32 {
	t.Helper()
	c := wiretest.Dial(t, s.address)
	wiretest.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
	request := func(n int32) *kmsg.ProduceRequest {
		batch, _ := record.Encode(0, record.Options{Producer: &record.Producer{BaseSequence: n}}, record.Record{Value: []byte(strconv.Itoa(int(n)))})
		return &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}}}
	}
	const inFlight, beforeSignal, most = 5, 50, 100_000
	for first, sent := next, next; next < first+most; next++ {
		for ; sent < next+inFlight; sent++ {
			_, _ = c.Write(wiretest.Frame(request(sent), sent-first+2)) // the read below tells
		}
		if next == first+beforeSignal {
			check(t, s.Process.Signal(signal))
		}
		response, err := c.TryReceive(request(0))
		if err != nil && next < first+beforeSignal {
			t.Fatal(err)
		} else if err != nil {
			return next
		}
		if got := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]; got.ErrorCode != 0 || got.BaseOffset != int64(next) {
			t.Fatalf("record %d: %+v", next, got)
		}
	}
	t.Fatal("the server goes on")
	return 0
}

func storedCount(t *testing.T, dir string) (count int32) {
	t.Helper()
	log, err := partition.Open(filepath.Join(dir, defaultDataDir, "t-0"), partition.Options{ReadOnly: true})
	check(t, err)
	defer log.Close()
	for r, err := range log.Scan(0) {
		if err != nil || string(r.Value) != strconv.Itoa(int(count)) {
			t.Fatalf("record %d is %q, %v", count, r.Value, err)
		}
		count++
	}
	return count
}

func TestSIGKILLLosesNothingAcknowledgedAndSIGTERMDrains(t *testing.T) {
	dir, acknowledged := t.TempDir(), int32(0)
	for round := range 6 {
		s := startServer(t, dir, "--no-sync="+strconv.FormatBool(round%2 == 1))
		acknowledged = produceUntilCut(t, s, acknowledged, syscall.SIGKILL)
		_ = s.Wait()
		if stored := storedCount(t, dir); stored < acknowledged {
			t.Fatalf("%d records are stored, of %d", stored, acknowledged)
		}
	}
	s := startServer(t, dir)
	acknowledged = produceUntilCut(t, s, acknowledged, syscall.SIGTERM)
	check(t, s.Wait())
	if stored := storedCount(t, dir); stored != acknowledged {
		t.Errorf("%d records are stored, and %d were answered", stored, acknowledged)
	}
}

func TestServeReadsAFileAndSaysWhatItIgnores(t *testing.T) {
	dir := t.TempDir()
	file := "\ufefflog.dirs=kept\r\nnode.id=4\r\nnum.partitions=2\r\nnum.io.threads=8\r\nconfluent.balancer.enable=true\r\n"
	check(t, os.WriteFile(filepath.Join(dir, "server.properties"), []byte(file), 0o600))
	s := startServer(t, dir, "--config", "server.properties", "--set", "Num.Partitions=3", "--node-id", "0", "--advertise", "kafka.invalid:7")
	got := wiretest.Ask[*kmsg.MetadataResponse](wiretest.Dial(t, s.address), &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}})
	if b := got.Brokers[0]; b.NodeID != 0 || b.Host != "kafka.invalid" || b.Port != 7 || len(got.Topics[0].Partitions) != 3 || !strings.Contains(s.said, "confluent.balancer.enable") {
		t.Errorf("%+v\n%s", got, s.said)
	}

	for want, args := range map[string]string{
		"kept is in use":        "--data-dir kept",
		"needs name=value":      "--set num.partitions",
		"no such file":          "--config absent",
		"ssl.keystore.location": "--listen SSL://127.0.0.1:0",
		"not HOST:PORT":         "--listen 9092",
	} {
		startServer(t, dir, strings.Fields(args)...).wantRefused(t, want)
	}
}

func TestALocalClusterHasItsOwnPortsAndDirectories(t *testing.T) {
	base := broker.Config{DataDir: "data", Listen: "127.0.0.1:7000", Logger: slog.Default(), Settings: map[string]string{metricsSetting: "[::1]:8000"}}
	configs, err := localCluster(base, 2)
	check(t, err)
	if c := configs[1]; c.NodeID != 2 || c.Listen != "127.0.0.1:7001" || c.DataDir != filepath.Join("data", "node2") || c.Controllers != "1@127.0.0.1:7100,2@127.0.0.1:7101" {
		t.Errorf("%+v", c)
	}
	if first, second := configs[0].Settings[metricsSetting], configs[1].Settings[metricsSetting]; first != "[::1]:8000" || second != "[::1]:8001" {
		t.Errorf("metrics are at %s and %s", first, second)
	}
	if _, err := localCluster(base, 0); err == nil {
		t.Error("a cluster of none was taken")
	}
}

func TestTopicsAreMadeOnceAndNeverChanged(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		topic string
		warns bool
	}{{"t:2:cleanup.policy=compact,delete", false}, {"t:2:cleanup.policy=compact,delete", false}, {"t", false}, {"t:3", true}, {"t::retention.ms=1", true}} {
		s := startServer(t, dir, "--topic", c.topic)
		if s.address == "" || strings.Contains(s.said, "keeps them") != c.warns {
			t.Fatalf("%s: %s", c.topic, s.said)
		}
		expect(t, nil, `(?s)partitions +2\n.*cleanup.policy +compact,delete`, "kauri", "topic", "describe", "t", "--brokers", s.address)
		s.stop(t)
	}
}

func TestThreeNodesMakeTheSameTopicsAtOnce(t *testing.T) {
	slow.Test(t)
	voters := fmt.Sprintf("1@%s,2@%s,3@%s", peertest.FreeAddress(t), peertest.FreeAddress(t), peertest.FreeAddress(t))
	var nodes errgroup.Group
	var addresses [3]string
	for i := range addresses {
		config := broker.Config{DataDir: t.TempDir(), Listen: "127.0.0.1:0", NodeID: i + 1, Controllers: voters}
		config.Topics = []broker.Topic{{Name: "a", Partitions: 4}, {Name: "b"}}
		nodes.Go(func() error {
			b, err := broker.StartContext(t.Context(), config)
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = b.Close() })
			addresses[i] = b.Addr()
			return nil
		})
	}
	check(t, nodes.Wait())
	for _, address := range addresses {
		expect(t, nil, `\na +4 +3\nb +1 +3\n$`, "kauri", "topic", "list", "--brokers", address)
	}
}

func TestAStopIsLoggedAndAgainWhileItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var said strings.Builder
		logger := slog.New(slog.NewTextHandler(&said, nil))
		signalled, signal := context.WithCancel(t.Context())
		logStopping(signalled, logger)() // a broker that has failed was sent no signal
		stopped := logStopping(signalled, logger)
		signal()
		time.Sleep(25 * time.Second)
		stopped()
		if log := said.String(); strings.Count(log, "as a signal asks") != 1 || strings.Count(log, "still stopping") != 2 {
			t.Error(log)
		}
	})
}
