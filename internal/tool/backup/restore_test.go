package backup_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/cluster/network"
	"github.com/kauri/kauri/internal/mirror"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/backup"
)

func (n *node) setPaused(value string, brokers ...int32) {
	n.site.Helper()
	answers, err := n.AlterBrokerConfigs(n.ctx, []kadm.AlterConfig{{Name: settings.CleaningPaused, Value: &value}}, brokers...)
	must(n.site, err)
	must(n.site, answers[0].Err)
}

// commitWithOwnExpiry commits as clients did before Kafka 2.1.
func (n *node) commitWithOwnExpiry(group, topic string, expiry time.Duration) {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 4)
	c := n.connect(kgo.MaxVersions(versions))
	defer c.Close()
	request := kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: expiry.Milliseconds()}
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}}}
	response, err := request.RequestWith(n.ctx, c)
	must(n.site, err)
	must(n.site, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
}

// whatExpires counts the records, tombstones, offsets, transactional ids and producers that a node has.
func (n *node) whatExpires() map[string]int {
	n.site.Helper()
	transactions, listErr := n.ListTransactions(n.ctx, nil, nil)
	described, describeErr := n.DescribeProducers(n.ctx, kadm.TopicsSet{"aging": {0: {}}})
	must(n.site, errors.Join(listErr, describeErr))
	isTombstone := func(r *kgo.Record) bool { return r.Value == nil }
	return map[string]int{
		"records":           len(n.read("aging")[0]),
		"tombstones":        min(1, slices.IndexFunc(n.read("compacted")[0], isTombstone)+1),
		"offsets":           int(max(0, n.committed("g", "aging").At) + max(0, n.committed("old", "aging").At)),
		"transactional ids": len(transactions),
		"producers":         len(described.SortedProducers()),
	}
}

func TestNothingOfAnOldBackupExpiresUntilCleaningIsResumed(t *testing.T) {
	slow.Test(t)
	s, _ := inMemory(t)
	synctest.Test(t, func(t *testing.T) {
		s.TB, s.network, s.listen = t, new(network.Memory), "127.0.0.1:9092"
		for _, name := range []string{"log.retention.check.interval.ms", "log.cleaner.backoff.ms", "offsets.retention.check.interval.ms", "producer.id.expiration.check.interval.ms"} {
			s.settings[name] = "5000"
		}
		s.settings["offsets.retention.minutes"], s.settings["producer.id.expiration.ms"], s.settings["transactional.id.expiration.ms"] = "1", "60000", "60000"
		n := s.start("data")
		n.setPaused("false", 1) // which would win over the cluster's value
		n.create("aging", 1, "retention.ms=60000")
		n.create("compacted", 1, "cleanup.policy=compact", "max.compaction.lag.ms=1000", "delete.retention.ms=60000")
		p := n.transactor("p", true)
		must(t, errors.Join(p.BeginTransaction(), p.ProduceSync(n.ctx, keyed("aging", 0, "k", "v")).FirstErr(), p.end(true)))
		p.Close()
		n.produce("compacted", "v")
		must(t, n.client.ProduceSync(n.ctx, &kgo.Record{Topic: "compacted", Key: []byte("k")}).FirstErr())
		time.Sleep(20 * time.Second) // for compaction to give the tombstone its delete horizon
		must(t, n.client.ProduceSync(n.ctx, keyed("compacted", 0, "other", "v")).FirstErr())
		n.commit("g", "aging", 1)
		n.commitWithOwnExpiry("old", "aging", time.Minute)
		all := map[string]int{"records": 1, "tombstones": 1, "offsets": 2, "transactional ids": 1, "producers": 1}
		same(t, "what the old node has", n.whatExpires(), all)
		s.backUp("data", "backup")
		n.stop()

		time.Sleep(30 * 24 * time.Hour)
		restored, _ := s.restore("backup")
		time.Sleep(5 * time.Minute)
		restored.stop()
		restored = s.start("restored")
		time.Sleep(5 * time.Minute)
		same(t, "what the restored node has", restored.whatExpires(), all)

		restored.setPaused("false")
		time.Sleep(time.Hour)
		same(t, "what is left once cleaning runs", restored.whatExpires(), map[string]int{"records": 0, "tombstones": 0, "offsets": 0, "transactional ids": 0, "producers": 0})
		restored.stop()
	})
}

func TestASecuredNodeIsRestoredSecuredAndPrivate(t *testing.T) {
	s := onDisk(t)
	open := s.config("restored")
	must(t, os.WriteFile(s.dir().File("password"), []byte("a long secret"), 0o600))
	secured := func(data string) broker.Config {
		config := s.config(data)
		config.Listen = "SASL_PLAINTEXT://127.0.0.1:0"
		return config
	}
	first := secured("data")
	first.Settings["sasl.initial.user"], first.Settings["sasl.initial.password.file"] = "admin", s.dir().File("password")
	b, err := broker.Start(first)
	must(t, err)
	must(t, errors.Join(b.Close(), os.Mkdir(s.dir("backup").Path, 0o777)))
	s.backUp("data", "backup")
	report, err := s.tryRestore("restored", "backup")
	must(t, err)
	same(t, "whether the report says that it is secured", report.Enforced != settings.Enforcement{}, true)

	for path, want := range map[string]fs.FileMode{"backup": 0o700, "backup/kauri.catalog": 0o600, "restored": 0o700, "restored/__kauri_metadata-0": 0o700} {
		info, err := os.Stat(s.dir(path).Path)
		must(t, err)
		if runtime.GOOS != "windows" {
			same(t, "the mode of "+path, info.Mode().Perm(), want)
		}
	}
	wantErrorSaying(t, errorOf(broker.Start(open)), "is secured")
	b, err = broker.Start(secured("restored"))
	must(t, err)
	must(t, s.attach(b).connect(kgo.SASL(scram.Auth{User: "admin", Pass: "a long secret"}.AsSha512Mechanism())).Ping(t.Context()))
}

func TestAReadOnlyBackupGivesANodeThatCanWrite(t *testing.T) {
	s := withBackup(onDisk(t))
	for path := range s.files("backup") {
		must(t, os.Chmod(path, 0o444))
	}
	must(t, errorOf(s.tryRestore("restored", "backup")))
	for path := range s.files("restored") {
		info, err := os.Stat(path)
		must(t, err)
		same(t, "whether its owner may write "+path, info.Mode()&0o200 != 0, true)
	}
	n := s.start("restored")
	n.produce("a", "four")
	same(t, "the values", n.values("a"), "one two three four")
}

func TestADirectoryOfTheFirstReleaseIsBackedUpAsItIs(t *testing.T) {
	// The one that was killed has a transaction open.
	for name, values := range map[string]string{"v1": "plain idempotent committed", "v1-killed": "plain committed last"} {
		s := onDisk(t)
		must(t, os.CopyFS(s.dir("data").Path, os.DirFS(filepath.Join("../../../broker/testdata", name))))
		before := s.files("data")
		s.backUp("data", "backup")
		same(t, "the data directory", s.files("data"), before)
		restored, _ := s.restore("backup")
		same(t, "the values", restored.values("t"), values)
		same(t, "the group's offset", restored.committed("g", "t").At, 2)
		s.start("data")
		same(t, "the copies that the upgrade replaced", s.backUp("data", "backup").Replaced, nil)
	}
}

func TestACrashedNodesBackupHasWhatOnlyTheJournalKept(t *testing.T) {
	slow.Test(t)
	s, disk := inMemory(t)
	l := startLoad(s.start("data"))
	var crashed *site
	var counts []int64
	eventually(t, "a log depends on the journal", func() bool {
		counts, crashed = l.counts(), s.on(disk.Crash(0))
		slots, err := crashed.dir("data/state-0").ReadMark()
		return err == nil && slots.Mark.DependsOnJournal()
	})
	crashed.backUp("data", "backup")
	crashed.checkBackup(l, "backup", counts)
}

func TestSeveralNodesBackupsGiveTheBestCopyOfEachPartition(t *testing.T) {
	slow.Test(t)
	s, cluster := onDisk(t), brokertest.StartCluster(t, 3, brokertest.Setting("offsets.topic.num.partitions", "2"))
	old := s.reach(cluster.Addrs()[0])
	backUp := func(id int) *backup.Report {
		report, err := backup.Take(t.Context(), backup.Config{DataDir: cluster.Nodes[id-1].Dir(), To: s.dir(strconv.Itoa(id)).Path})
		must(t, err)
		return report
	}
	old.create("everywhere", 1)
	old.create("doomed", 1)
	must(t, errorOf(old.CreateTopic(old.ctx, 3, 1, nil, "spread")))
	for index := range int32(3) {
		must(t, old.client.ProduceSync(old.ctx, keyed("spread", index, "k", "v")).FirstErr())
	}
	topics, err := old.ListTopics(old.ctx, "spread")
	must(t, err)
	onThird := slices.IndexFunc(topics["spread"].Partitions.Sorted(), func(p kadm.PartitionDetail) bool { return p.Leader == 3 })
	old.produce("everywhere", "early")
	cluster.Nodes[2].Stop()
	old.produce("everywhere", "late")
	old.commit("g", "everywhere", 2)
	old.delete("doomed")
	same(t, "the partitions that node 1 lacks", backUp(1).Elsewhere, 2)
	backUp(2)
	backUp(3) // the newest backup, and the furthest behind
	wantErrorSaying(t, errorOf(backup.Take(t.Context(), backup.Config{DataDir: cluster.Nodes[0].Dir(), To: s.dir("2").Path})), "is the backup of node 2, and this is node 1")

	restored, report := s.restore("1", "2")
	same(t, "the partitions that two backups lack", report.Missing, []string{fmt.Sprint("spread-", onThird)})
	restored.stop()
	restored, report = s.restore("3", "2", "1")
	same(t, "the partitions that three lack", report.Missing, nil)
	same(t, "the topics that are left out", report.LeftOut, []string{"doomed"})
	same(t, "the values", restored.values("everywhere"), "early late")
	same(t, "the partitions with records", len(restored.read("spread")), 3)
	same(t, "the group's offset", restored.committed("g", "everywhere").At, 2)

	// The old cluster still runs, and neither takes the other's node for its own.
	restored.produce("everywhere", "restored")
	old.produce("everywhere", "old")
	described, err := restored.Metadata(restored.ctx)
	must(t, err)
	same(t, "the restored cluster", []string{described.Cluster, fmt.Sprint(len(described.Brokers))}, []string{report.Cluster.String(), "1"})
	same(t, "its values", restored.values("everywhere"), "early late restored")
	wantErrorSaying(t, errorOf(s.tryBackUp("restored", "1")), "is a backup of the cluster")
}

func TestAMirroredTopicKeepsItsSourcesOpenTransaction(t *testing.T) {
	slow.Test(t)
	s := onDisk(t)
	source, standby := s.start("source"), s.start("data")
	source.create("t", 1)
	p := source.transactor("p", true)
	must(t, p.begin(keyed("t", 0, "k", "open")))
	follow := func(n *node, end int64) {
		must(t, errorOf(mirror.Call(n.ctx, n.client.SeedBrokers()[0], mirror.Request{Start: &mirror.Start{Source: []string{source.address}}})))
		eventually(t, "the mirror has copied all", func() bool {
			ends, err := n.ListEndOffsets(n.ctx, "t")
			return err == nil && ends["t"][0].Offset == end
		})
	}
	follow(standby, 1)
	s.backUp("data", "backup")
	restored, report := s.restore("backup")
	same(t, "the markers that were written", report.Aborts+report.Commits, 0)
	same(t, "whether the report tells of the mirror", report.HasMirror, true)
	must(t, p.end(true))
	follow(restored, 2)
	same(t, "the values", restored.values("t"), "open")
}
