package replica

import (
	"bytes"
	"testing"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
)

// rotAboveTheMark acknowledges three records, and then cuts the power of all nodes.
// On b the mark trails behind the second record, in which a bit has flipped.
func rotAboveTheMark(all *cluster, a, b, c *node) {
	const segment = "00000000000000000000.log"
	a.write("first")
	all.converge()
	trailingMark, err := manifest.Dir{FS: b.disk, Path: "/data/t-0"}.Read(manifest.MarkName, 1<<20)
	all.must(err)
	a.write("second")
	last := a.write("third")
	all.converge()
	all.want("acknowledged", acknowledged(last), true)
	c.die()
	b.die()
	a.die()

	dir := manifest.Dir{FS: b.disk, Path: "/data/t-0"}
	stored, err := dir.Read(segment, 1<<20)
	all.must(err)
	all.must(dir.Replace(segment, bytes.Replace(stored, []byte("second"), []byte("secone"), 1)))
	all.must(dir.Replace(manifest.MarkName, trailingMark))
}

func TestAReplicaThatSetRecordsAsideIsNotElectedOverOneThatHasThem(t *testing.T) {
	all, a, b, c := three(t)
	rotAboveTheMark(all, a, b, c)
	b.start()
	c.start()
	all.converge()
	all.want("the leader", all.role().Leader, metadata.NoLeader)
	a.start()
	all.converge()
	all.wantEverywhere("0:first", "1:second", "2:third")
	all.want("the replicas in sync", len(all.role().ISR), 3)
}

func TestTheLastTrustedReplicaLeadsAfterSettingRecordsAside(t *testing.T) {
	all, a, b, c := three(t)
	rotAboveTheMark(all, a, b, c)
	all.commit(metadata.ReportReplicas{Incarnation: a.self(), Down: []metadata.Ref{{Topic: topicID}}})
	b.start()
	all.converge()
	all.want("the leader", all.role().Leader, b.id)
}

func TestASubfolderNeitherStopsHealingNorIsLostToIt(t *testing.T) {
	all, a, b, _ := three(t)
	a.write("x")
	all.converge()
	notes := manifest.Dir{FS: b.disk, Path: "/data/t-0/notes"}
	all.must(notes.Make())
	all.must(notes.Replace("kept", []byte("text")))
	b.flip(65)
	b.manager.scrub()
	all.want("whether it is offline", b.replica().Offline(), true)
	all.wantEverywhere("0:x")
	_, err := notes.Read("kept", 4)
	all.must(err)
}
