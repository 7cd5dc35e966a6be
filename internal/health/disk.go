package health

import (
	"fmt"
	"time"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
)

var kindOfCondition = map[diskwatch.Condition]Kind{diskwatch.Full: DiskFull, diskwatch.Stalled: DiskStalled, diskwatch.Failing: DiskFailing}

func diskProblems(disk diskwatch.Status) (problems []Problem) {
	if kind, ails := kindOfCondition[disk.Condition]; ails {
		problems = append(problems, newProblem(kind, disk.Reason))
	}
	if disk.Low {
		problems = append(problems, newProblem(DiskLow, fmt.Sprintf("%d of %d MiB are free", disk.Space.Free>>20, disk.Space.Total>>20)))
	}
	if disk.Slow && !disk.Condition.IsSick() {
		problems = append(problems, newProblem(DiskSlow, fmt.Sprintf("a small sync takes %v", disk.SyncTime.Round(10*time.Millisecond))))
	}
	return problems
}

// WhileNotServing is the report of a node that has no [Watch], since it is starting or stopping.
// Its disk may be the reason why that takes long.
func WhileNotServing(disk diskwatch.Status) Report {
	return Report{Problems: append([]Problem{newProblem(NotServing, "starting or stopping")}, diskProblems(disk)...)}
}
