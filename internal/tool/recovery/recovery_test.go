package recovery_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/recovery"
	"github.com/kauri/kauri/raftlog"
	"github.com/kauri/kauri/vfs"
)

var everywhere = []int32{1, 2, 3}

func TestASurvivorKeepsEverythingAndGrowsAgain(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		c := w.client(1)
		c.create("t", everywhere, "min.insync.replicas=2", "max.message.bytes=5000")
		c.produce("t", "plain")
		offsets := kadm.Offsets{}
		offsets.AddOffset("t", 0, 1, -1)
		must(w, c.CommitAllOffsets(c.ctx, "g", offsets))
		_, err := c.AlterUserSCRAMs(c.ctx, nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "secret"}})
		must(w, err)
		x := w.client(1, kgo.TransactionalID("x"))
		must(w, x.kgo.BeginTransaction())
		x.produce("t", "committed")
		must(w, x.kgo.EndTransaction(x.ctx, kgo.TryCommit))
		must(w, x.kgo.BeginTransaction())
		open := x.produce("t", "open")
		before := c.metadata()
		w.cutPower(1, 2, 3)

		report := w.recover(2)
		same(w, "the partitions at risk", risksIn(report), map[string]recovery.Risk{})
		same(w, "the old nodes", report.OldNodes, []int32{1, 3})
		w.nodes[2].controllers = ""
		w.start(2)
		// The clients have run on, and know the old cluster's id, epochs and nodes.
		must(w, x.kgo.EndTransaction(x.ctx, kgo.TryCommit))
		c.produce("t", "alone")
		same(w, "the records", w.committed(2, "t"), "plain committed open alone")
		if after := c.metadata(); after.Cluster == before.Cluster || len(after.Brokers) != 1 {
			w.Fatalf("the cluster is %s, with the brokers %v", after.Cluster, after.Brokers)
		}
		users, err := c.DescribeUserSCRAMs(c.ctx)
		must(w, err)
		same(w, "ann's credentials", len(users["ann"].CredInfos), 1)
		if c.kgo.ProduceSync(c.ctx, &kgo.Record{Topic: "t", Value: []byte(incompressible(9000))}).FirstErr() == nil {
			w.Fatal("the topic has lost its max.message.bytes")
		}
		if fresh := w.client(2).produce("t", "new"); fresh.ProducerID < open.ProducerID+1<<46 {
			w.Fatalf("the producer id %d is not far past %d", fresh.ProducerID, open.ProducerID)
		}

		w.joinEmpty(1, 2)
		c.promote(1)
		c.produce("t", "two")
		w.wipe(3) // with the old --controllers
		w.start(3)
		c.promote(3)
		c.reassign("t", 2, 1, 3)
		w.eventually("the internal topics have three replicas", func() (all bool) {
			all = true
			c.metadata().Topics.EachPartition(func(p kadm.PartitionDetail) { all = all && len(p.ISR) == 3 })
			return all
		})
		time.Sleep(5 * time.Second) // for the votes
		w.cutPower(2)
		c.produce("t", "grown")
		same(w, "the records without the survivor", w.committed(1, "t"), "plain committed open alone new two grown")
		fetched, err := c.FetchOffsets(c.ctx, "g")
		must(w, err)
		same(w, "the group's offset", fetched["t"][0].At, 1)
	})
}

func TestAStaleSurvivorSaysWhatItLacksAndDeletesNothing(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.settings["log.retention.check.interval.ms"] = "1000"
		c := w.client(1)
		c.create("behind", everywhere)
		c.create("short", everywhere, "retention.ms=600000")
		c.create("elsewhere", []int32{1, 2})
		c.create("fetched", []int32{1, 2})
		c.create("rotten", everywhere)
		for _, topic := range []string{"behind", "short", "elsewhere", "fetched", "rotten"} {
			c.produce(topic, "a", "b")
		}
		w.stop(3)

		// The majority goes on.
		c.produce("behind", "lost")
		_, err := c.AlterTopicConfigs(c.ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("-1")}}, "short")
		must(w, err)
		c.create("later", []int32{1, 2})
		c.produce("later", "a")
		_, err = c.UpdatePartitions(c.ctx, 2, "fetched")
		must(w, err)
		time.Sleep(time.Second) // for both nodes to know the new partition
		must(w, w.client(1).kgo.ProduceSync(c.ctx, &kgo.Record{Topic: "fetched", Partition: 1}).FirstErr())
		for range 5 {
			c.reassign("behind", 2)
			c.reassign("behind", 1)
		}
		lastEpoch := c.metadata().Topics["behind"].Partitions[0].LeaderEpoch
		w.stop(1, 2)
		time.Sleep(20 * time.Minute)

		disk := w.nodes[3].disk
		for _, name := range []string{"fetched-0", "fetched-1", "later-0"} {
			copyDirectory(w, w.nodes[1].disk, disk, name)
		}
		flipBit(w, disk, "rotten-0", ".log", 65)
		report := w.recover(3)
		same(w, "the partitions at risk", risksIn(report), map[string]recovery.Risk{
			"behind-0": recovery.OutOfSync, "short-0": recovery.OutOfSync, "elsewhere-0": recovery.Absent,
			"fetched-0": recovery.Unassigned, "rotten-0": recovery.Damaged,
		})
		same(w, "what is left alone", [][]string{report.OfUnknownTopics, report.OfUnknownPartitions}, [][]string{{"later-0"}, {"fetched-1"}})

		w.start(3)
		w.stop(3) // a second start sweeps by the new cluster's own metadata
		w.start(3)
		time.Sleep(time.Minute)
		c = w.client(3)
		c.produce("elsewhere", "anew")
		for topic, want := range map[string]string{"behind": "a b", "short": "a b", "fetched": "a b", "elsewhere": "anew"} {
			same(w, "the records of "+topic, w.committed(3, topic), want)
		}
		if epoch := c.metadata().Topics["behind"].Partitions[0].LeaderEpoch; epoch <= lastEpoch {
			w.Fatalf("the leader epoch is %d, and the majority gave out %d", epoch, lastEpoch)
		}

		must(w, disk.Remove(dataDir+"/later-0/partition.metadata"))
		c.create("later", []int32{3}, "retention.ms=-1")
		same(w, "the records of an unknown topic", w.committed(3, "later"), "a")
		_, err = c.UpdatePartitions(c.ctx, 2, "fetched")
		must(w, err)
		w.eventually("the unknown partition is served", func() bool {
			ends, err := c.ListEndOffsets(c.ctx, "fetched")
			return err == nil && ends["fetched"][1].Offset == 1
		})

		same(w, "whether the log tells of the pause", w.nodes[3].said.has("resume-cleaning"), true)
		_, err = c.AlterBrokerConfigs(c.ctx, []kadm.AlterConfig{{Name: settings.CleaningPaused, Value: new("false")}})
		must(w, err)
		w.eventually("retention runs again", func() bool { return w.committed(3, "short") == "" })
	})
}

func TestADeletionThatMayBeUncommittedKeepsItsTopic(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		c := w.client(1)
		c.create("gone", everywhere)
		c.create("t", everywhere)
		c.produce("t", "v")
		_, err := c.DeleteTopic(c.ctx, "gone")
		must(w, err)
		time.Sleep(time.Second)
		id := c.metadata().Topics["t"].ID
		w.cutPower(1, 2, 3)

		store, err := raftlog.Open(dataDir+"/"+quorum.DirName, raftlog.Options{FS: w.nodes[1].disk})
		must(w, err)
		last, _ := store.LastIndex()
		deletion, err := metadata.EncodeCommand(metadata.DeleteTopic{ID: metadata.ID(id)})
		must(w, errors.Join(err, store.StoreLog(&raft.Log{Index: last + 1, Term: 99, Data: deletion}), store.Close()))

		report := w.recover(1)
		same(w, "the topics that are kept", report.Undeleted, []string{"t"})
		w.start(1)
		same(w, "the topics", w.client(1).metadata().Topics.Names(), []string{"t"})
		same(w, "the records", w.committed(1, "t"), "v")
	})
}

func TestANodeThatDoesNotVoteIsRecoveredToo(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.joinEmpty(4, 1)
		c := w.client(1)
		c.create("t", []int32{1})
		c.produce("t", "v")
		c.reassign("t", 1, 4)
		w.cutPower(1, 2, 3, 4)
		same(w, "the partitions at risk", risksIn(w.recover(4)), map[string]recovery.Risk{})
		w.start(4) // with its old --join
		same(w, "the records", w.committed(4, "t"), "v")
		for _, err := range w.tryStart(1, 2, 3) {
			wantErrorSaying(w, err, "--join "+peerAddress(4))
		}
	})
}

func TestRecordsThatAreOnlyInTheJournalAreKept(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		topics, disk := strings.Fields("a b c d e f g h"), w.nodes[1].disk
		disk.Intercept(func(op vfs.Op) error { // the journal starts once syncs overlap
			if op.Kind == vfs.OpSync {
				time.Sleep(2 * time.Millisecond)
			}
			return nil
		})
		values := slices.Repeat([]string{"v"}, 200)
		var producing sync.WaitGroup
		for _, topic := range topics {
			c := w.client(1, kgo.ProducerLinger(0))
			c.create(topic, []int32{1})
			defer c.Close()
			producing.Go(func() {
				time.Sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute)))
				c.produce(topic, values...)
			})
		}
		producing.Wait()
		w.cutPower(1, 2, 3)
		mark, err := manifest.Dir{FS: w.nodes[1].disk, Path: dataDir + "/a-0"}.ReadMark()
		must(w, err)
		same(w, "whether a log depends on the journal", mark.Mark.DependsOnJournal(), true)

		same(w, "the partitions at risk", risksIn(w.recover(1)), map[string]recovery.Risk{})
		w.start(1)
		for _, topic := range topics {
			same(w, "the records of "+topic, w.committed(1, topic), strings.Join(values, " "))
		}
	})
}

func TestUnsyncedRecordsAndUnfinishedHealingAreRisks(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		c := w.client(1)
		c.create("t", everywhere, "no.sync=true")
		c.create("healing", everywhere)
		c.produce("t", "v")
		c.produce("healing", "v")
		w.cutPower(1, 2, 3)
		dir := manifest.Dir{FS: w.nodes[1].disk, Path: dataDir + "/healing-0"}
		must(w, dir.Replace("kauri.00000000000000000000.log.damaged", []byte("the old segment")))

		same(w, "the partitions at risk", risksIn(w.recover(1)), map[string]recovery.Risk{"t-0": recovery.Unsynced, "healing-0": recovery.Healing})
		w.start(1)
		w.client(1).produce("t", "more")
		same(w, "the records", w.committed(1, "healing"), "v")
		same(w, "whether the old segment stays", slices.Contains(slices.Collect(maps.Values(filesUnder(w, dir.FS, dir.Path))), "the old segment"), true)
	})
}

func TestASecuredClusterStaysSo(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		w.stop(1, 2, 3)
		secured := map[string]string{"authorizer.class.name": "StandardAuthorizer", "super.users": "User:ANONYMOUS", "controller.allow.plaintext": "true"}
		open := maps.Clone(w.settings)
		maps.Copy(w.settings, secured)
		w.start(1, 2, 3)
		c := w.client(1)
		_, err := c.CreateACLs(c.ctx, kadm.NewACLs().Allow("User:ann").Topics("t").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead))
		must(w, err)
		w.cutPower(1, 2, 3)

		same(w, "whether the report says that it is secured", w.recover(1).Secured, true)
		w.settings, open = open, w.settings
		wantErrorSaying(w, w.tryStart(1)[0], "is secured")
		w.settings, open = open, w.settings
		w.start(1)
		request := kmsg.DescribeACLsRequest{ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny}
		described, err := request.RequestWith(c.ctx, w.client(1).kgo)
		must(w, err)
		same(w, "the ACL's principal", described.Resources[0].ACLs[0].Principal, "User:ann")
		w.settings = open
		w.wipe(2)
		wantErrorSaying(w, w.tryStart(2)[0], "is secured")
	})
}

func TestWhatCannotBeRecoveredIsRefusedAndLeftAsItWas(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		c := w.client(1)
		c.create("t", everywhere)
		c.produce("t", "v")
		_, err := planFor(w.nodes[1].disk)
		wantErrorSaying(w, err, "is in use")
		_, err = planFor(vfs.NewMemory())
		wantErrorSaying(w, err, "is no node's data directory")
		w.stop(3)
		w.cutPower(1, 2)

		before := filesUnder(w, w.nodes[1].disk, dataDir)
		plan, err := planFor(w.nodes[1].disk)
		must(w, err)
		wantErrorSaying(w, w.tryStart(1)[0], "is in use")
		must(w, plan.Close())
		same(w, "whether a plan leaves the files alone", maps.Equal(filesUnder(w, w.nodes[1].disk, dataDir), before), true)

		damaged := w.nodes[3].disk.Clone()
		flipBit(w, damaged, quorum.DirName, ".log", 300)
		_, err = planFor(damaged)
		wantErrorSaying(w, err, "--truncate")
		must(w, manifest.Dir{FS: damaged, Path: dataDir}.RemoveTree(quorum.DirName))
		_, err = planFor(damaged)
		wantErrorSaying(w, err, "metadata is gone")

		// A recovery needs neither the term nor the vote.
		must(w, w.nodes[3].disk.Remove(dataDir+"/"+quorum.DirName+"/kauri.stable"))
		w.recover(3)
		if _, err := planFor(w.nodes[3].disk); !errors.Is(err, recovery.ErrAlone) {
			w.Fatalf("a second recovery gives %v", err)
		}
		w.start(3)
		same(w, "the records", w.committed(3, "t"), "v")
	})
}

func TestMetadataThatWentBackPutsEveryPartitionAtRisk(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		c := w.client(1)
		c.create("t", everywhere)
		c.produce("t", "v")
		older := w.nodes[1].disk.Crash(0)
		c.create("later", everywhere)
		c.produce("later", "v")
		w.cutPower(1, 2, 3)
		copyDirectory(w, older, w.nodes[1].disk, quorum.DirName)

		report := w.recover(1)
		same(w, "the partitions at risk", risksIn(report), map[string]recovery.Risk{"t-0": recovery.Unknown})
		same(w, "what is left alone", report.OfUnknownTopics, []string{"later-0"})
		w.start(1)
		same(w, "the records", w.committed(1, "t"), "v")
		_, err := w.nodes[1].disk.Stat(dataDir + "/later-0")
		must(w, err)
	})
}

func TestAFullDiskIsRecoveredOnItsReserve(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		c := w.client(1)
		c.create("t", everywhere)
		c.produce("t", "v")
		w.stop(1, 2, 3)
		w.nodes[1].disk.SetCapacity(w.nodes[1].disk.Used())
		w.recover(1)
		w.start(1)
		same(w, "the records", w.committed(1, "t"), "v")
	})
}

// Before each step of Apply, the disk is taken as a kill or a power cut would leave it.
func TestAnInterruptedRecoveryIsUndoneFinishedOrAsksToBeRunAgain(t *testing.T) {
	withThreeVoters(t, func(w *world) {
		c := w.client(1)
		c.create("t", everywhere)
		c.produce("t", "v")
		c.Close()
		w.cutPower(1, 2, 3)
		old := w.nodes[1].disk
		oldFiles := filesUnder(w, old, dataDir)

		disk, states := old.Clone(), []*vfs.Memory{}
		plan, err := planFor(disk)
		must(w, err)
		disk.Intercept(func(op vfs.Op) error {
			if op.Kind != vfs.OpStat {
				states = append(states, disk.Clone(), disk.Crash(0), disk.Crash(uint64(2+len(states))))
			}
			return nil
		})
		must(w, errors.Join(plan.Apply(), plan.Close()))
		disk.Intercept(nil)

		seen := map[string]int{}
		for _, state := range append(states, disk.Crash(0)) {
			w.nodes[1].disk = state
			files := filesUnder(w, state, dataDir)
			delete(files, dataDir+"/"+datadir.RecoveryName+manifest.TempExt)
			switch {
			case maps.Equal(files, oldFiles):
				seen["old"]++
				w.recover(1)
			case files[dataDir+"/"+datadir.RecoveryName] != "":
				seen["unfinished"]++
				wantErrorSaying(w, w.tryStart(1)[0], "Run 'kauri cluster recover --apply' on it again")
				w.recover(1)
			default:
				seen["new"]++
			}
			w.start(1)
			c := w.client(1)
			same(w, "the offset of the next record", c.produce("t", "next").Offset, 1)
			c.Close()
			w.stop(1)
		}
		same(w, "the kinds of outcome", len(seen), 3)
		w.Log(seen)
	})
}
