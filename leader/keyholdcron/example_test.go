package keyholdcron_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/leader/keyholdcron"
)

func ExampleLocker() {
	kh, stop := demo.Client()
	defer stop()

	locker := keyholdcron.NewLocker(kh, "cron:", 20*time.Second)
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker))
	if err != nil {
		log.Print(err)
		return
	}
	runOnce(scheduler)

	// An instance whose timer is late finds the run taken, although it has ended.
	_, err = locker.Lock(context.Background(), "report")
	fmt.Println("skipped:", err != nil)
	// Output:
	// report sent
	// skipped: true
}

func ExampleElector() {
	kh, stop := demo.Client()
	defer stop()
	ctx, stepDown := context.WithCancel(context.Background())
	defer stepDown()
	stopped := make(chan error, 1)

	elector := keyholdcron.NewElector(kh, "leader:cron", 100*time.Millisecond)
	go func() { stopped <- elector.Run(ctx) }()
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
	if err != nil {
		log.Print(err)
		return
	}
	runOnce(scheduler)

	stepDown()
	fmt.Println(<-stopped)
	fmt.Println(elector.IsLeader(ctx))
	// Output:
	// report sent
	// keyhold: lead "leader:cron": context canceled
	// this instance does not lead
}

// runOnce schedules a report, and shuts the scheduler down when it has run.
func runOnce(scheduler gocron.Scheduler) {
	sent := make(chan string, 1)
	report := gocron.NewTask(func() {
		select {
		case sent <- "report sent":
		default:
		}
	})
	if _, err := scheduler.NewJob(gocron.DurationJob(50*time.Millisecond), report, gocron.WithName("report")); err != nil {
		log.Print(err)
		return
	}
	scheduler.Start()
	fmt.Println(<-sent)
	if err := scheduler.Shutdown(); err != nil {
		log.Print(err)
	}
}
