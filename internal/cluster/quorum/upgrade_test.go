package quorum

import (
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/vfs"
)

func TestACommandThatANodeWouldHaltAtIsNotProposed(t *testing.T) {
	disk := vfs.NewMemory()
	n, err := openNode(disk, true)
	must(t, err)
	for _, command := range []string{
		`{"version":1,"kind":"takeProducerIDs","command":{"count":1,"more":1}}`,
		`{"version":1,"kind":"later","command":{}}`,
		`{"version":3,"kind":"raiseVersion","command":{}}`,
		`{"version":2,"kind":"storeSettings","command":{}}`, // known here, but the version has not been raised
		`not JSON`,
	} {
		last := n.raft.LastIndex()
		if _, err := n.askLeader(t.Context(), Request{Command: []byte(command)}); err == nil || n.raft.LastIndex() != last {
			t.Errorf("%s was proposed: %v", command, err)
		}
	}
	must(t, n.Close())

	n, err = openNode(disk, false)
	must(t, err)
	defer n.Close()
	_, err = n.Propose(t.Context(), metadata.TakeProducerIDs{Count: 1})
	must(t, err)
}

func TestASilentNodeIsRefusedOnlyOnceTheVersionIsRaised(t *testing.T) {
	n, err := openNode(vfs.NewMemory(), true)
	must(t, err)
	defer n.Close()
	applyAsTheFirstRelease := func() error {
		a := n.server.answer(Request{Join: &Application{Member: n.self}})
		return a.err()
	}
	must(t, applyAsTheFirstRelease())
	must(t, n.Upgrade(t.Context()))
	if err := applyAsTheFirstRelease(); err == nil || !strings.Contains(err.Error(), "upgrade the node") {
		t.Fatal(err)
	}
}
