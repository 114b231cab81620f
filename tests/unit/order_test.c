#include "stream/order.h"
#include "tests/unit/unit.h"

#define RECORDS 20000
#define CPUS 7

/* The model: a record is due once its time has been released, and ties go by who came first. */
struct model {
	uint64_t times[RECORDS];
	bool is_released[RECORDS];
	size_t count;
};

static bool release_agrees(struct order_queue *queue, struct model *model, uint64_t until)
{
	const struct order_item *items;
	size_t count = order_queue_release(queue, until, &items);
	size_t waiting = 0;

	for (size_t i = 0; i < count; i++) {
		size_t index = (const uint64_t *)items[i].record - model->times;

		if (model->is_released[index] || model->times[index] != items[i].time ||
		    items[i].time > until)
			return false;
		if (i &&
		    (items[i - 1].time > items[i].time ||
		     (items[i - 1].time == items[i].time && items[i - 1].record > items[i].record)))
			return false;
		model->is_released[index] = true;
	}
	for (size_t index = 0; index < model->count; index++) {
		if (!model->is_released[index] && model->times[index] <= until)
			return false;
		waiting += !model->is_released[index];
	}
	return waiting == order_queue_size(queue);
}

TEST(records_of_many_cpus_come_out_once_in_time_order)
{
	CLEANUP(order_queue_deinit) struct order_queue queue = {};
	cleanup_free struct model *model = calloc(1, sizeof(*model));
	uint64_t clocks[CPUS] = {};
	unsigned int seed = 1;

	REQUIRE(model);
	while (model->count < RECORDS) {
		uint64_t *clock = &clocks[rand_r(&seed) % CPUS];

		for (int run = rand_r(&seed) % 40; run > 0 && model->count < RECORDS; run--) {
			uint64_t *time = &model->times[model->count++];

			*clock += rand_r(&seed) % 3;
			/* An NMI can write its record ahead of one that was stamped earlier. */
			*time = *clock + (rand_r(&seed) % 50 == 0 ? 10 : 0);
			REQUIRE(order_queue_push(&queue, *time, time));
		}
		if (rand_r(&seed) % 8 == 0)
			REQUIRE(release_agrees(&queue, model, *clock));
	}
	REQUIRE(release_agrees(&queue, model, UINT64_MAX));
	CU_ASSERT_EQUAL(order_queue_size(&queue), 0);
}
