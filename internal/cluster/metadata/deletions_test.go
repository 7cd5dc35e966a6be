package metadata

import (
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
)

// churn creates and deletes the topics with some numbers, the highest first.
func churn(t *testing.T, m *Image, from, to int) *Image {
	next := m.cloneAt(m.Index + 1)
	for n := to - 1; n >= from; n-- {
		must(t, creation(n, 1).apply(next))
		must(t, DeleteTopic{numbered(n)}.apply(next))
	}
	return next
}

func TestTheOldestDeletionsAreForgottenAlikeFromTheLogAndFromASnapshot(t *testing.T) {
	slow.Test(t)
	restored := func(m *Image) *Image {
		m, err := DecodeImage([]byte(text(t, m)))
		must(t, err)
		return m
	}
	old := churn(t, twoServing(t), 0, keptDeletions+5)
	if old.ForgottenDeletions > 0 || old.MayHaveBeenDeleted(ID{9}) {
		t.Fatal("version 1 has forgotten a deletion")
	}
	const later = 2 * keptDeletions
	upgrade := func(m *Image) *Image { return churn(t, applied(t, m, raising(m, nil, nil)), later, later+100) }
	m := upgrade(old)
	if text(t, m) != text(t, upgrade(restored(old))) {
		t.Fatal("a snapshot of version 1 changes what is forgotten")
	}
	goOn := func(m *Image) *Image { return churn(t, m, 2*later, 2*later+keptDeletions-1) }
	last := goOn(m)
	if text(t, last) != text(t, goOn(restored(m))) {
		t.Fatal("a snapshot of version 2 changes what is forgotten")
	}
	kept, forgotten := numbered(later), numbered(later+1)
	if !last.WasDeleted(kept) || last.WasDeleted(forgotten) || !last.MayHaveBeenDeleted(forgotten) || last.deleted.byID.Len() != keptDeletions {
		t.Fatalf("%d deletions are kept, and %d forgotten", last.deleted.byID.Len(), last.ForgottenDeletions)
	}
}

func TestMoreDeletionsAreKeptForABrokerThatIsDown(t *testing.T) {
	slow.Test(t)
	m := twoServing(t)
	m = churn(t, applied(t, m, raising(m, nil, nil), Fence{m.incarnation(2)}), 0, keptDeletionsWhileDown)
	if kept := m.deleted.byID.Len(); kept != keptDeletionsWhileDown {
		t.Fatalf("%d are kept while it is down", kept)
	}
	m = churn(t, applied(t, m, Unfence{m.incarnation(2)}), keptDeletionsWhileDown, keptDeletionsWhileDown+1)
	if kept := m.deleted.byID.Len(); kept != keptDeletions {
		t.Fatalf("%d are kept once it is back", kept)
	}
}
